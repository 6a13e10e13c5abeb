#include "tools/onnxopt/batch/other_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/io/load.h"
#include "ir/io/staged_file.h"
#include "ir/tensor/data_file.h"
#include "tools/onnxopt/batch/state.h"
#include "tools/onnxopt/commands/loading.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

/// Such a file is the weights of a model that we could not read, or a stale one that would
/// overwrite an output's.
bool isNamedLikeWeights(const fs::path& file) {
  const std::string name = file.filename().string();
  return name.ends_with(".onnx_data") || name.ends_with(".onnx.data") ||
         name.ends_with(".onnx.1.data");
}

std::vector<fs::path> withoutWeights(const fs::path& from, const BatchFiles& files,
                                     const std::vector<JobResult>& results) {
  std::set<fs::path> others(files.others.begin(), files.others.end());
  std::set<fs::path> unread(files.models.begin(), files.models.end());
  std::erase_if(others, isNamedLikeWeights);
  for (const fs::path& model : files.models) others.erase(model.string() + ".data");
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

/// Returns false if the copy is there already.
bool copyIfChanged(const fs::path& from, const fs::path& to, const fs::path& file) {
  if (const std::string hash = fingerprintOf(to, file).hash;
      !hash.empty() && hash == fingerprintOf(from, file).hash) {
    return false;
  }
  const std::shared_ptr<const DataFile> source = DataFile::open(from / file);
  const uint64_t size = source->size();
  io::StagedFile copy(to / file);
  copy.write(
      Tensor(DType::UInt8, {static_cast<int64_t>(size)}, Tensor::FileRange{source, 0, size}));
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
    } catch (const Error& error) {
      outcome.errors.emplace_back(error.what());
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
