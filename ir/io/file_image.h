#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ir/tensor/data_file.h"

namespace onnxopt::io {

/// A file as one range of addresses, of which only the parts that are asked for are ever read.
///
/// Mapping the file would do the same, but the kernel then pulls in the weights around each page
/// that is touched, and a file that shrinks kills the process.
class FileImage {
 public:
  explicit FileImage(std::shared_ptr<const DataFile> file);
  FileImage(const FileImage&) = delete;
  FileImage& operator=(const FileImage&) = delete;
  ~FileImage();

  const std::shared_ptr<const DataFile>& file() const { return file_; }
  /// Fetch a part before looking at it.
  std::string_view whole() const { return {base_, file_->size()}; }
  uint64_t offsetOf(std::string_view part) const { return part.data() - base_; }

  void fetch(std::string_view part) {
    if (part.empty()) return;
    const size_t first = offsetOf(part) / kPageBytes;
    const size_t last = (offsetOf(part) + part.size() - 1) / kPageBytes;
    if (first != last || !fetched_[first]) fetchPages(first, last);
  }

 private:
  static constexpr size_t kPageBytes = 8U << 10U;
  void fetchPages(size_t first, size_t last);

  std::shared_ptr<const DataFile> file_;
  std::vector<bool> fetched_;
  char* base_ = nullptr;
};

}  // namespace onnxopt::io
