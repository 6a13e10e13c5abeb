#include "ir/tensor/data_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

// A model may have a file per tensor, and a process often only 1,024 descriptors.
constexpr int kMostKeptOpen = 128;
std::atomic<int> keptOpen = 0;

[[noreturn]] void fail(std::string_view action, const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(fmt::format("cannot {} {}: {}", action, printable(path.string()), cause));
}

int openForReading(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("open", path);
  return descriptor;
}

/// The time of the last change of status counts too, because a copy can restore the other one.
std::array<int64_t, 7> stampOf(const struct stat& status) {
  return {static_cast<int64_t>(status.st_dev),
          static_cast<int64_t>(status.st_ino),
          status.st_size,
          status.st_mtim.tv_sec,
          status.st_mtim.tv_nsec,
          status.st_ctim.tv_sec,
          status.st_ctim.tv_nsec};
}

}  // namespace

DataFile::DataFile(std::filesystem::path path, int descriptor, uint64_t size)
    : path_(std::move(path)), descriptor_(descriptor), size_(size) {
  if (descriptor_ >= 0) ++keptOpen;
}

DataFile::~DataFile() {
  if (descriptor_ < 0) return;
  ::close(descriptor_);
  --keptOpen;
}

std::shared_ptr<DataFile> DataFile::open(const std::filesystem::path& path) {
  int descriptor = openForReading(path);
  struct stat status{};
  const bool regular = ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  if (!regular || keptOpen >= kMostKeptOpen) {
    ::close(descriptor);
    descriptor = -1;
  }
  if (!regular) throw Error(fmt::format("{} is not a regular file", printable(path.string())));
  std::shared_ptr<DataFile> file(
      new DataFile(path, descriptor, static_cast<uint64_t>(status.st_size)));
  file->stamp_ = stampOf(status);
  return file;
}

void DataFile::requireUnchanged() const {
  struct stat status{};
  if (::stat(path_.c_str(), &status) == 0 && stampOf(status) == stamp_) return;
  throw Error(fmt::format("{} changed while it was being read; run again once it is complete",
                          printable(path_.string())));
}

std::shared_ptr<DataFile> DataFile::createTemporary(const std::filesystem::path& folder) {
  std::string name = (folder / ".onnxopt-spill-XXXXXX").string();
  // A file that never has a name cannot outlive a killed run. Network file systems lack those.
  int descriptor = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) {
    descriptor = ::mkostemp(name.data(), O_CLOEXEC);
    if (descriptor < 0) fail("create a temporary file in", folder);
    ::unlink(name.c_str());
  }
  return std::shared_ptr<DataFile>(new DataFile(name, descriptor, 0));
}

DataFile::Descriptor::Descriptor(const DataFile& file)
    : descriptor_(file.descriptor_ >= 0 ? file.descriptor_ : openForReading(file.path_)),
      owned_(file.descriptor_ < 0) {}

DataFile::Descriptor::~Descriptor() {
  if (owned_) ::close(descriptor_);
}

void DataFile::read(uint64_t offset, std::span<char> out) const {
  const Descriptor descriptor(*this);
  while (!out.empty()) {
    const ssize_t count =
        ::pread(descriptor.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("read", path_);
    if (count == 0)
      throw Error(fmt::format("{} shrank while it was read", printable(path_.string())));
    out = out.subspan(static_cast<size_t>(count));
    offset += static_cast<uint64_t>(count);
  }
}

std::string DataFile::contents() const {
  std::string bytes(size_, '\0');
  read(0, bytes);
  return bytes;
}

uint64_t DataFile::append(std::span<const char> bytes) {
  const uint64_t start = size_;
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("write a temporary file in", path_.parent_path());
    bytes = bytes.subspan(static_cast<size_t>(count));
    size_ += static_cast<uint64_t>(count);
  }
  return start;
}

}  // namespace onnxopt
