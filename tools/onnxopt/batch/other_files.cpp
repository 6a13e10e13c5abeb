#include "tools/onnxopt/batch/other_files.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/io/load.h"
#include "ir/io/shared_weights.h"
#include "ir/io/staged_file.h"
#include "ir/tensor/data_file.h"
#include "tools/onnxopt/batch/state.h"
#include "tools/onnxopt/commands/failure.h"
#include "tools/onnxopt/commands/loading.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

/// Such a file is the weights of a model that we could not read, or a stale one that would
/// overwrite an output's.
bool isNamedLikeWeights(const fs::path& file) {
  constexpr std::string_view kExtension = ".onnx";
  const std::string name = file.filename();
  const size_t extension = absl::AsciiStrToLower(name).rfind(kExtension);
  return io::isSharedWeightsName(name) ||
         (extension != std::string::npos &&
          io::isDataNameOf(name.substr(0, extension + kExtension.size()), name));
}

std::vector<fs::path> withoutWeights(const fs::path& from, const BatchFiles& files,
                                     const std::vector<JobResult>& results) {
  std::set<fs::path> others(files.others.begin(), files.others.end());
  std::set<fs::path> unread(files.models.begin(), files.models.end());
  std::erase_if(others, isNamedLikeWeights);
  unread.insert(files.excludedModels.begin(), files.excludedModels.end());
  for (const JobResult& result : results) {
    if (result.status != JobStatus::Failed) unread.erase(result.model);
    for (const std::string& input : result.inputs) others.erase(input);
  }
  for (const fs::path& model : unread) {
    if (others.empty()) break;
    if (const std::unique_ptr<Model> loaded = loadIfPossible(from / model)) {
      for (const ExternalFile& data : loaded->externalFiles)
        others.erase(dataPathOf(model, data.location));
    }
  }
  return {others.begin(), others.end()};
}

/// A file may be private only through a folder above it.
void createFoldersLike(const fs::path& from, const fs::path& to, const fs::path& folder) {
  fs::path below;
  for (const fs::path& part : folder) {
    below /= part;
    const fs::perms denied =
        ~fs::status(from / below).permissions() & (fs::perms::group_all | fs::perms::others_all);
    fs::create_directories(to / below);
    if ((fs::status(to / below).permissions() & denied) != fs::perms::none)
      fs::permissions(to / below, denied, fs::perm_options::remove);
  }
}

/// Returns false if the copy is there already.
bool copyIfChanged(const fs::path& from, const fs::path& to, const fs::path& file) {
  createFoldersLike(from, to, file.parent_path());
  const fs::perms permissions = fs::status(from / file).permissions() & fs::perms::all;
  if (const std::string hash = fingerprintOf(to, file).hash;
      !hash.empty() && fs::status(to / file).permissions() == permissions &&
      hash == fingerprintOf(from, file).hash) {
    return false;
  }
  const std::shared_ptr<const DataFile> source = DataFile::open(from / file);
  io::StagedFile copy(to / file, permissions);
  copy.write(Tensor::FileRange{source, 0, source->size()});
  copy.commit();
  return true;
}

std::string someOf(const std::vector<fs::path>& files) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(files.size(), kMostNamed); ++i)
    names.push_back(quote(files[i].string()));
  const size_t rest = files.size() - names.size();
  return fmt::format("{}{}", fmt::join(names, ", "),
                     rest > 0 ? fmt::format(" and {} more", rest) : "");
}

}  // namespace

OtherFiles handleOtherFiles(const Request& request, const BatchFiles& files,
                            const std::vector<JobResult>& results) {
  if (request.shard.index != 1 || request.options.save.dryRun) return {};
  const fs::path& from = request.operands[0];
  const fs::path& to = request.operands[1];
  OtherFiles outcome;
  for (const fs::path& file : withoutWeights(from, files, results)) {
    try {
      if (request.copyOtherFiles) {
        if (copyIfChanged(from, to, file)) outcome.copied.push_back(file);
      } else if (std::error_code ignored; !fs::exists(to / file, ignored)) {
        outcome.leftBehind.push_back(file);
      }
    } catch (...) {
      outcome.errors.push_back(currentFailure().message);
    }
  }
  return outcome;
}

std::string summaryOf(const OtherFiles& files) {
  if (!files.copied.empty()) return fmt::format("\nCopied {}\n", someOf(files.copied));
  if (files.leftBehind.empty()) return "";
  return fmt::format("\nStayed behind: {}; --copy-other-files brings such files along\n",
                     someOf(files.leftBehind));
}

}  // namespace onnxopt::cli
