#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What a batch remembers about each model, to tell whether its output is up to date. Each model has
// a file of its own, so shards and interrupted runs share a folder without locks.

namespace onnxopt::cli {

inline constexpr std::string_view kStateFolder = ".onnxopt";
inline constexpr std::string_view kStagedSuffix = ".staged";

struct Fingerprint {
  /// Relative to the folder that the file belongs to, so that the folders may move.
  std::string path;
  /// Of the contents, because a checkout or a restored cache resets times. Empty for no file.
  std::string hash = {};
  /// Size, inode and times. While these stay the same, the file need not be read. May be empty.
  std::string signature = {};

  bool operator==(const Fingerprint&) const = default;
};

struct ModelState {
  /// Raise it when a field changes its meaning. A state of any other format counts as absent.
  static constexpr int kFormat = 1;

  std::string version;
  std::vector<std::string> flags;
  /// The model and its data files, in the input folder.
  std::vector<Fingerprint> inputs = {};
  /// The files that flags name, as they name them.
  std::vector<Fingerprint> optionFiles = {};
  /// The files that were written to the output folder.
  std::vector<Fingerprint> outputs = {};
  /// That run's report, as JSON.
  std::string report = {};

  bool operator==(const ModelState&) const = default;
};

/// Reads the whole file. Throws Error.
Fingerprint fingerprintOf(const std::filesystem::path& folder, const std::filesystem::path& path);

/// Whether all the files still have their contents. Brings their signatures up to date.
bool stillMatch(const std::filesystem::path& folder, std::vector<Fingerprint>& files);

/// What the run that last wrote `model` recorded, if that is there and can be understood.
std::optional<ModelState> recordedState(const std::filesystem::path& outputFolder,
                                        const std::filesystem::path& model);

/// Whether the file `data` still holds the weights that a batch wrote for `model`. Both are
/// relative to the folder.
bool holdsWeightsOf(const std::filesystem::path& outputFolder, const std::filesystem::path& data,
                    const std::filesystem::path& model);

/// Where a model waits until it can share its weights, relative to the folder as `model` is.
std::filesystem::path stagedPathOf(const std::filesystem::path& model);

/// Where the state of `model`, which is relative to the folder, is kept.
std::filesystem::path statePath(const std::filesystem::path& outputFolder,
                                const std::filesystem::path& model);

}  // namespace onnxopt::cli
