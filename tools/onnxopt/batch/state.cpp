#include "tools/onnxopt/batch/state.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "ir/io/content_hash.h"
#include "ir/tensor/data_file.h"
#include "tools/onnxopt/batch/batch_json.h"
#include "tools/onnxopt/output/files.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

std::string hashOf(const fs::path& path) {
  const auto file = DataFile::open(path);
  return io::contentHash(Tensor::FileRange{file, 0, file->size()});
}

/// Empty for a file so fresh that another write could still get the same coarse time.
std::string signatureOf(const struct stat& status) {
  constexpr std::time_t kSettlingSeconds = 2;
  if (std::time(nullptr) - status.st_ctim.tv_sec <= kSettlingSeconds) return "";
  return fmt::format("{} {} {}.{:09} {}.{:09}", status.st_size, status.st_ino,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

Fingerprint refreshed(const fs::path& folder, const Fingerprint& known) {
  const fs::path path = folder / known.path;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {known.path};
  const std::string signature = signatureOf(status);
  if (!signature.empty() && signature == known.signature) return known;
  return {known.path, hashOf(path), signature};
}

}  // namespace

Fingerprint fingerprintOf(const fs::path& folder, const fs::path& path) {
  return refreshed(folder, {path.string()});
}

bool stillMatch(const fs::path& folder, std::vector<Fingerprint>& files) {
  return std::ranges::all_of(files, [&](Fingerprint& file) {
    const Fingerprint before = std::exchange(file, refreshed(folder, file));
    return before.hash == file.hash;
  });
}

std::optional<ModelState> recordedState(const fs::path& outputFolder, const fs::path& model) {
  const fs::path path = statePath(outputFolder, model);
  return fs::is_regular_file(path) ? parseModelState(readSmallFile(path)) : std::nullopt;
}

bool holdsWeightsOf(const fs::path& outputFolder, const fs::path& data, const fs::path& model) {
  const std::optional<ModelState> state = recordedState(outputFolder, model);
  return state && std::ranges::any_of(state->outputs, [&](const Fingerprint& file) {
           return file.path == data && refreshed(outputFolder, file).hash == file.hash;
         });
}

fs::path stagedPathOf(const fs::path& model) { return (kStateFolder / model) += kStagedSuffix; }

fs::path statePath(const fs::path& outputFolder, const fs::path& model) {
  const bool isStaged = model.extension() == kStagedSuffix;
  return (isStaged ? outputFolder / model : outputFolder / kStateFolder / model) += ".json";
}

}  // namespace onnxopt::cli
