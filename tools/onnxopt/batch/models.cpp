#include "tools/onnxopt/batch/models.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/io/data_ownership.h"
#include "ir/io/load.h"
#include "tools/onnxopt/flags/glob.h"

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

/// Whether one of `globs` matches `path` or a folder above it.
bool isExcludedBy(const std::vector<std::string>& globs, const fs::path& path) {
  return std::ranges::any_of(
      globs, [&](const std::string& glob) { return matchesGlob(glob + "/**", path); });
}

/// Links to folders are not followed, as they may loop or lead into the output.
void collectFiles(const Request& request, const fs::path& below, BatchFiles& files) {
  const fs::path& root = request.operands[0];
  std::error_code error;
  for (fs::directory_iterator entry(root / below, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::path name = below / entry->path().filename();
    // macOS keeps a file's attributes in such a twin, on other file systems and in archives.
    if (name.filename().native().starts_with("._")) continue;
    const bool isExcluded = isExcludedBy(request.excludes, name);
    std::error_code isBroken;
    if (entry->is_directory(isBroken)) {
      if (isSameFolder(entry->path(), request.operands[1])) continue;
      if (!entry->is_symlink(isBroken)) {
        collectFiles(request, name, files);
      } else if (!isExcluded && !isHidden(name)) {
        files.warnings.push_back(printable(entry->path().string()) +
                                 ": it is a link to a folder, so all that it holds is left out");
      }
    } else if (io::isModelName(name)) {
      (isExcluded ? files.excludedModels : files.models).push_back(name);
    } else if (entry->is_regular_file(isBroken) && !isHidden(name) && !isExcluded) {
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
  collectFiles(request, "", files);
  std::ranges::sort(files.models);
  std::ranges::sort(files.excludedModels);
  std::ranges::sort(files.others);
  std::ranges::sort(files.warnings);
  if (files.models.empty() && !files.excludedModels.empty()) {
    throw UsageError(printable(from.string()) + ": --exclude leaves out every model below it");
  }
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

std::vector<fs::path> shardOf(const std::vector<fs::path>& models, const ModelRequests& requests,
                              Shard shard) {
  // Dealing out the sorted names depends on nothing that differs between machines.
  std::map<fs::path, size_t> turns;
  std::vector<fs::path> part;
  for (const fs::path& model : models) {
    const fs::path unit = requests.of(model).shareWeights ? model.parent_path() : model;
    const size_t turn = turns.try_emplace(unit, turns.size()).first->second;
    if (turn % shard.count == shard.index - 1) part.push_back(model);
  }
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
