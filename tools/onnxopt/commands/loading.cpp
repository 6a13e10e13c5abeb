#include "tools/onnxopt/commands/loading.h"

#include <deque>

#include "ir/io/external_files.h"
#include "ir/io/load.h"

namespace onnxopt::cli {

std::unique_ptr<Model>& loadUntilExit(const std::filesystem::path& path) {
  // Reachable to the end, so leak checkers do not report it.
  static auto* const models = new std::deque<std::unique_ptr<Model>>;
  return models->emplace_back(loadModel(path));
}

std::filesystem::path dataPathOf(const std::filesystem::path& model, const std::string& location) {
  return model.parent_path() / io::normalLocation(location);
}

std::vector<std::filesystem::path> filesOf(const Model& model) {
  std::vector files = {model.sourcePath};
  for (const ExternalFile& external : model.externalFiles) {
    files.push_back(dataPathOf(model.sourcePath, external.location));
  }
  return files;
}

}  // namespace onnxopt::cli
