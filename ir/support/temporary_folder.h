#pragma once

#include <filesystem>

namespace onnxopt {

/// A private folder for files that another program must find by name. It goes with this object, and
/// its files also go if SIGINT, SIGTERM or SIGHUP ends the process. Only one may exist at a time.
class TemporaryFolder {
 public:
  /// Within `parent`, or the system's temporary folder if that is empty. Throws Error.
  explicit TemporaryFolder(const std::filesystem::path& parent = {});
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace onnxopt
