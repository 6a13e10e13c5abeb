#include "tools/onnxopt/batch/models.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/io/load.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

bool isSameFolder(const fs::path& a, const fs::path& b) {
  std::error_code eitherIsAbsent;
  return fs::equivalent(a, b, eitherIsAbsent);
}

bool isHidden(const fs::path& path) {
  return std::ranges::any_of(path,
                             [](const fs::path& part) { return part.native().starts_with('.'); });
}

/// Links to folders are not followed, as they may loop or lead into the output.
void collectFiles(const fs::path& root, const fs::path& below, const fs::path& excluded,
                  BatchFiles& files) {
  std::error_code error;
  for (fs::directory_iterator entry(root / below, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::path name = below / entry->path().filename();
    // macOS keeps a file's attributes in such a twin, on other file systems and in archives.
    if (name.filename().native().starts_with("._")) continue;
    std::error_code isBroken;
    if (entry->is_directory(isBroken)) {
      if (!entry->is_symlink(isBroken) && !isSameFolder(entry->path(), excluded))
        collectFiles(root, name, excluded, files);
    } else if (absl::EndsWithIgnoreCase(name.string(), ".onnx")) {
      files.models.push_back(name);
    } else if (entry->is_regular_file(isBroken) && !isHidden(name)) {
      files.others.push_back(name);
    }
  }
  if (!error) return;
  const fs::path folder = below.empty() ? root : root / below;
  const std::string problem =
      fmt::format("{}: cannot list it: {}", printable(folder.string()), error.message());
  if (below.empty()) throw Error(problem);
  files.warnings.push_back(problem + "; any models in it are left out");
}

bool isWithin(const fs::path& path, const fs::path& folder) {
  const fs::path relative = fs::relative(fs::absolute(path), fs::absolute(folder));
  return !relative.empty() && *relative.begin() != "..";
}

void checkOutputs(const fs::path& from, const fs::path& to, const std::vector<fs::path>& models) {
  const bool toIsSubfolder = isWithin(to, from) && !isWithin(from, to);
  for (const fs::path& model : models) {
    const fs::path folder = (to / model).parent_path();
    if (!isWithin(folder, from) || (toIsSubfolder && isWithin(folder, to))) continue;
    throw UsageError(printable((to / model).string()) +
                     ": this output would lie among the inputs; choose another OUT_DIR");
  }
}

}  // namespace

BatchFiles listBatch(const Request& request) {
  const fs::path& from = request.operands[0];
  const fs::path& to = request.operands[1];
  BatchFiles files;
  collectFiles(from, "", to, files);
  std::ranges::sort(files.models);
  std::ranges::sort(files.others);
  std::ranges::sort(files.warnings);
  if (files.models.empty()) {
    throw Error(files.warnings.empty()
                    ? printable(from.string()) + ": there is no .onnx file below it"
                    : files.warnings.front());
  }
  if (request.options.save.dryRun) return files;
  checkOutputs(from, to, files.models);
  if (request.copyOtherFiles) checkOutputs(from, to, files.others);
  return files;
}

std::vector<fs::path> shardOf(const std::vector<fs::path>& models, Shard shard) {
  // Dealing out the sorted names depends on nothing that differs between machines.
  std::vector<fs::path> part;
  for (size_t i = shard.index - 1; i < models.size(); i += shard.count) part.push_back(models[i]);
  return part;
}

std::unique_ptr<Model> loadIfPossible(const fs::path& path) {
  try {
    return loadModel(path);
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace onnxopt::cli
