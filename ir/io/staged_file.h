#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "ir/tensor/tensor.h"

namespace onnxopt::io {

/// A file that is written aside and appears under its name only when it is complete.
///
/// It has no name while it is written, so a kill leaves nothing. Where the file system cannot do
/// that it has a hidden one, which is the same on every run. All methods throw Error.
class StagedFile {
 public:
  /// Creates missing folders. `onWritten` hears of each number of bytes that reached the file.
  explicit StagedFile(const std::filesystem::path& target,
                      std::function<void(uint64_t)> onWritten = {});
  /// The data file of `model`, in the same folder. Its hidden names derive from the model's, so the
  /// next run clears them away whichever data file it writes, if any.
  StagedFile(const StagedFile& model, std::filesystem::path target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  void write(std::string_view bytes);
  /// The tensor's bytes, which must be available.
  void write(const Tensor& tensor);
  /// Hands what is buffered to the system, so that a full disk shows now.
  void flush();
  /// Writes zeros up to `offset`.
  void padTo(uint64_t offset);

  /// Renames the file into place, and before it `data`, if that is not null. Unless
  /// `olderIgnoresData`, the file that this one replaces is gone before the data changes.
  /// A failure puts both older files back.
  void commit(StagedFile* data = nullptr, bool olderIgnoresData = false);

 private:
  StagedFile(std::filesystem::path target, std::string stem,
             std::function<void(uint64_t)> onWritten);
  void openHidden();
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
  int descriptor_ = -1;
  bool hasHiddenName_ = false;
  std::string buffer_;
  uint64_t size_ = 0;
};

}  // namespace onnxopt::io
