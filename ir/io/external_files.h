#pragma once

#include <absl/container/flat_hash_map.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt::io {

/// `location` with forward slashes, and without "." and inner "..".
std::filesystem::path normalLocation(std::string location);

/// The real path of the folder that holds `file`, which may itself be a link to somewhere else.
std::filesystem::path realFolderOf(const std::filesystem::path& file);

/// The path with its links resolved, as far as it exists.
std::filesystem::path resolved(const std::filesystem::path& path);

/// The paths of what `folder` holds. Empty if it cannot be listed.
std::vector<std::filesystem::path> listFolder(const std::filesystem::path& folder);

/// Whether `path` is below `folder`. Both must be real paths.
bool liesWithin(const std::filesystem::path& path, const std::filesystem::path& folder);

/// Whether a file that begins with `head` is what Git leaves in place of a large file.
bool isLfsPointer(std::string_view head);

/// Finds the data files of a model that is being loaded, and judges whether each is available.
class ExternalFiles {
 public:
  /// With an empty path, no file is available.
  explicit ExternalFiles(std::filesystem::path modelPath) : modelPath_(std::move(modelPath)) {}

  /// Absent if the file is unavailable. Without `size`, the range runs to the file's end.
  /// Throws Error if `location` leaves the model's folder.
  std::optional<Tensor::FileRange> find(const std::string& location, uint64_t offset,
                                        std::optional<uint64_t> size);

  /// Whether a file turned out to be too short after ranges of it were given out. None of it can
  /// be trusted then, so the model has to be decoded again.
  bool hasRevokedFile() const { return hasRevokedFile_; }

  std::vector<ExternalFile> files() const;

 private:
  struct Entry {
    ExternalFile external;
    bool isInUse = false;
  };

  Entry& entryFor(const std::string& location);
  ExternalFile open(const std::string& location, const std::filesystem::path& path) const;

  std::filesystem::path modelPath_;
  std::vector<Entry> entries_;
  /// The index in `entries_` for each way in which the model writes a location.
  absl::flat_hash_map<std::string, size_t> indices_;
  bool hasRevokedFile_ = false;
};

}  // namespace onnxopt::io
