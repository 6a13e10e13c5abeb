#include "tools/onnxopt/batch/models.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

bool isSameFolder(const fs::path& a, const fs::path& b) {
  std::error_code eitherIsAbsent;
  return fs::equivalent(a, b, eitherIsAbsent);
}

/// Links to folders are not followed, as they may loop or lead into the output.
void collectModels(const fs::path& root, const fs::path& below, const fs::path& excluded,
                   std::vector<fs::path>& models) {
  std::error_code error;
  const fs::directory_iterator entries(root / below, error);
  if (error) {
    const fs::path folder = below.empty() ? root : root / below;
    throw Error(fmt::format("{}: cannot list it: {}", printable(folder.string()), error.message()));
  }
  for (const fs::directory_entry& entry : entries) {
    const fs::path name = below / entry.path().filename();
    if (!entry.is_directory(error)) {
      if (absl::EndsWithIgnoreCase(name.string(), ".onnx")) models.push_back(name);
    } else if (!entry.is_symlink() && !isSameFolder(entry.path(), excluded)) {
      collectModels(root, name, excluded, models);
    }
  }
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

std::vector<fs::path> modelsOfBatch(const Request& request) {
  const fs::path& from = request.operands[0];
  const fs::path& to = request.operands[1];
  std::vector<fs::path> models;
  collectModels(from, "", to, models);
  if (models.empty()) throw Error(printable(from.string()) + ": there is no .onnx file below it");
  if (!request.options.save.dryRun) checkOutputs(from, to, models);

  // Dealing out the sorted names depends on nothing that differs between machines.
  std::ranges::sort(models);
  std::vector<fs::path> shard;
  for (size_t i = request.shard.index - 1; i < models.size(); i += request.shard.count) {
    shard.push_back(models[i]);
  }
  return shard;
}

}  // namespace onnxopt::cli
