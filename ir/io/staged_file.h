#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "ir/tensor/tensor.h"

namespace onnxopt::io {

/// Makes runs that write into one folder take turns, where the file system has locks.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  int descriptor_;
};

/// A file that is written aside and appears under its name only when it is complete.
///
/// It has no name while it is written, so a kill leaves nothing. Where the file system cannot do
/// that it has a hidden one, which is the same on every run. All methods throw Error.
class StagedFile {
 public:
  /// Creates missing folders. `onWritten` hears of each number of bytes that reached the file.
  explicit StagedFile(const std::filesystem::path& target,
                      std::function<void(uint64_t)> onWritten = {});
  /// A file with exactly these permissions, whatever the umask and the file that it replaces.
  StagedFile(const std::filesystem::path& target, std::filesystem::perms permissions);
  /// The data file of `model`, in the same folder. Its hidden names derive from the model's, so the
  /// next run clears them away whichever data file it writes, if any.
  StagedFile(const StagedFile& model, std::filesystem::path target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  void write(std::string_view bytes);
  /// The tensor's bytes, which must be available.
  void write(const Tensor& tensor);
  void write(const Tensor::FileRange& range);
  /// Hands what is buffered to the system, so that a full disk shows now.
  void flush();
  /// Writes zeros up to `offset`.
  void padTo(uint64_t offset);

  /// Renames the file into place, and before it `data`, if that is not null. Unless
  /// `olderIgnoresData`, the file that this one replaces is gone before the data changes.
  /// A failure puts both older files back. Success deletes `obsolete` too.
  void commit(StagedFile* data = nullptr, bool olderIgnoresData = false,
              const std::set<std::filesystem::path>& obsolete = {});

  /// Syncs and closes the file under its hidden name, for commitAll.
  void seal();
  /// Renames sealed files into place, in order. Once that has begun, killing the process does not
  /// stop it. The caller holds their FolderLock. After a failure, those that were renamed stay.
  static void commitAll(std::deque<StagedFile>& files);

  /// Where a killed run may have left the new and the older version of `target`.
  static std::array<std::filesystem::path, 2> hiddenVersionsOf(const std::filesystem::path& target);
  /// The name that `file` was to get, if it is a hidden new version, and otherwise empty.
  static std::filesystem::path targetOfHidden(const std::filesystem::path& file);

 private:
  StagedFile(std::filesystem::path target, std::string stem,
             std::function<void(uint64_t)> onWritten,
             std::optional<std::filesystem::perms> permissions = {});
  void openHidden(unsigned mode);
  void removeLeftovers() const;
  void writeThrough(std::string_view bytes);
  uint64_t copyInKernel(const Tensor::FileRange& range);
  bool finishWriting(bool mustSync);
  void giveHiddenName();
  [[noreturn]] void fail() const;

  std::filesystem::path target_;
  /// What its hidden names begin with.
  std::string stem_;
  std::filesystem::path hidden_;
  std::function<void(uint64_t)> onWritten_;
  std::optional<std::filesystem::perms> permissions_;
  int descriptor_ = -1;
  bool hasHiddenName_ = false;
  std::string buffer_;
  uint64_t size_ = 0;
};

}  // namespace onnxopt::io
