#include "ir/io/file_image.h"

#include <sys/mman.h>

#include <algorithm>

#include "ir/support/error.h"

namespace onnxopt::io {

FileImage::FileImage(std::shared_ptr<const DataFile> file)
    : file_(std::move(file)), fetched_(file_->size() / kPageBytes + 1) {
  if (file_->size() == 0) return;
  void* memory = ::mmap(nullptr, file_->size(), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw Error("the file is larger than the address space that is left");
  // A huge page for each tensor's header would cost as much as the weights.
  ::madvise(memory, file_->size(), MADV_NOHUGEPAGE);
  base_ = static_cast<char*>(memory);
}

FileImage::~FileImage() {
  if (base_ != nullptr) ::munmap(base_, file_->size());
}

void FileImage::fetchPages(size_t first, size_t last) {
  while (first <= last && fetched_[first]) ++first;
  if (first > last) return;
  const size_t begin = first * kPageBytes;
  const size_t end = std::min<size_t>((last + 1) * kPageBytes, file_->size());
  file_->read(begin, {base_ + begin, end - begin});
  for (size_t page = first; page <= last; ++page) fetched_[page] = true;
}

}  // namespace onnxopt::io
