#include "ir/io/staged_file.h"

#include <absl/strings/strip.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "ir/io/external_files.h"
#include "ir/support/error.h"
#include "ir/support/process.h"
#include "ir/tensor/data_file.h"

namespace onnxopt::io {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBufferBytes = 1U << 20U;
constexpr uint64_t kPage = 4096;
constexpr uint64_t kSmallestKernelCopy = 64U << 10U;
constexpr uint64_t kLargestKernelCopy = 64U << 20U;
constexpr mode_t kNewFileMode = 0666;

[[noreturn]] void failToWrite(const fs::path& path, std::string_view cause) {
  throw Error(fmt::format("cannot write {}: {}", printable(path.string()), cause));
}

fs::path folderOf(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

std::string hiddenStemOf(const fs::path& target) {
  constexpr size_t kLongestName = 230;
  const std::string name = target.filename().string().substr(0, kLongestName);
  return target.parent_path() / fmt::format(".{}.onnxopt", name);
}

void prepareTarget(const fs::path& target) {
  std::error_code error;
  const fs::file_status status = fs::status(target, error);
  if (fs::is_directory(status) || !target.has_filename()) failToWrite(target, "it is a folder");
  // /dev/stdout may lead to a regular file, but renaming would replace the link itself.
  if ((fs::exists(status) && !fs::is_regular_file(status)) || realFolderOf(target) == "/dev") {
    failToWrite(target, "it is not a regular file");
  }
  fs::create_directories(folderOf(target), error);
  if (error) failToWrite(target, error.message());
}

struct Rename {
  fs::path from;
  fs::path to;
};

/// Does all of `renames` or, after a failure, undoes them from the last to the first.
void renameAll(const std::vector<Rename>& renames, const fs::path& target) {
  for (size_t i = 0; i < renames.size(); ++i) {
    if (::rename(renames[i].from.c_str(), renames[i].to.c_str()) == 0) continue;
    const std::string cause = std::generic_category().message(errno);
    // Going on after a failure here could pair the old model with the new data.
    while (i > 0 && ::rename(renames[i - 1].to.c_str(), renames[i - 1].from.c_str()) == 0) --i;
    failToWrite(target, cause);
  }
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder)
    : descriptor_(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ >= 0) ::flock(descriptor_, LOCK_EX);
}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

StagedFile::StagedFile(const fs::path& target, fs::perms permissions)
    : StagedFile(target, hiddenStemOf(target), {}, permissions & fs::perms::all) {}

StagedFile::StagedFile(const fs::path& target, std::function<void(uint64_t)> onWritten)
    : StagedFile(target, hiddenStemOf(target), std::move(onWritten)) {}

StagedFile::StagedFile(const StagedFile& model, fs::path target)
    : StagedFile(std::move(target), model.stem_ + "-data", model.onWritten_) {}

StagedFile::StagedFile(fs::path target, std::string stem, std::function<void(uint64_t)> onWritten,
                       std::optional<fs::perms> permissions)
    : target_(std::move(target)),
      stem_(std::move(stem)),
      hidden_(stem_ + "-new"),
      onWritten_(std::move(onWritten)),
      permissions_(permissions) {
  prepareTarget(target_);
  const mode_t mode = permissions_ ? S_IRUSR | S_IWUSR : kNewFileMode;
  if (::access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = ::open(folderOf(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) openHidden(mode);
}

StagedFile::~StagedFile() {
  if (hasHiddenName_) ::unlink(hidden_.c_str());
  if (descriptor_ >= 0) ::close(descriptor_);
}

// A file of this name is left from a killed run, unless another run holds its lock.
void StagedFile::openHidden(unsigned mode) {
  if (const int older = ::open(hidden_.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
      older >= 0) {
    const bool isBusy = ::flock(older, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    ::close(older);
    if (isBusy) failToWrite(target_, "another run is writing it");
  }
  ::unlink(hidden_.c_str());
  descriptor_ = ::open(hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail();
  ::flock(descriptor_, LOCK_EX | LOCK_NB);
  hasHiddenName_ = true;
}

void StagedFile::write(std::string_view bytes) {
  size_ += bytes.size();
  if (buffer_.size() + bytes.size() > kBufferBytes) flush();
  if (bytes.size() >= kBufferBytes) return writeThrough(bytes);
  buffer_ += bytes;
}

void StagedFile::write(const Tensor& tensor) {
  const uint64_t size = tensor.byteSize();
  const auto* range = std::get_if<Tensor::FileRange>(&tensor.storage());
  // The kernel can then share or copy whole pages. Otherwise it is slower than reading and writing.
  const bool isAligned = range != nullptr && range->offset % kPage == 0 && size_ % kPage == 0;
  uint64_t done = isAligned && size >= kSmallestKernelCopy ? copyInKernel(*range) : 0;
  for (; done < size; done += kBufferBytes) {
    write(tensor.bytes(done, std::min(kBufferBytes, size - done))->view());
  }
}

void StagedFile::write(const Tensor::FileRange& range) {
  write(Tensor(DType::UInt8, {static_cast<int64_t>(range.size)}, range));
}

void StagedFile::padTo(uint64_t offset) { write(std::string(offset - size_, '\0')); }

void StagedFile::flush() {
  writeThrough(buffer_);
  buffer_.clear();
}

void StagedFile::writeThrough(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    bytes.remove_prefix(static_cast<size_t>(count));
    if (onWritten_) onWritten_(static_cast<uint64_t>(count));
  }
}

// Returns how far it came. Plain reads and writes take over, and report any real error.
uint64_t StagedFile::copyInKernel(const Tensor::FileRange& range) {
  flush();
  const DataFile::Descriptor source(*range.file);
  uint64_t done = 0;
  while (done < range.size) {
    auto offset = static_cast<off_t>(range.offset + done);
    const ssize_t count = ::copy_file_range(source.get(), &offset, descriptor_, nullptr,
                                            std::min(range.size - done, kLargestKernelCopy), 0);
    if (count <= 0) break;
    done += static_cast<uint64_t>(count);
    if (onWritten_) onWritten_(static_cast<uint64_t>(count));
  }
  size_ += done;
  return done;
}

// Returns whether it will replace a file.
bool StagedFile::finishWriting(bool mustSync) {
  flush();
  struct stat older{};
  const bool replaces = ::stat(target_.c_str(), &older) == 0;
  if (permissions_) {
    ::fchmod(descriptor_, static_cast<mode_t>(*permissions_));
  } else if (replaces) {
    ::fchmod(descriptor_, older.st_mode & ACCESSPERMS);
  }
  // A power cut must not cost the older file, and network file systems report errors this late.
  if ((mustSync || replaces || hasHiddenName_) && ::fsync(descriptor_) != 0 && errno != EINVAL)
    fail();
  return replaces;
}

void StagedFile::giveHiddenName() {
  if (hasHiddenName_) return;
  const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
  ::unlink(hidden_.c_str());
  if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, hidden_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail();
  hasHiddenName_ = true;
}

void StagedFile::commit(StagedFile* data, bool olderIgnoresData,
                        const std::set<fs::path>& obsolete) {
  const bool replaces = finishWriting(/*mustSync=*/false);
  // The older model may be the only other file that holds these weights.
  if (data != nullptr) data->finishWriting(/*mustSync=*/replaces);
  const FolderLock lock(folderOf(target_));
  std::vector<Rename> renames;
  const auto setAside = [&](const StagedFile& file) {
    std::error_code error;
    if (fs::exists(fs::symlink_status(file.target_, error))) {
      renames.push_back({file.target_, file.stem_ + "-old"});
    }
  };
  if (data != nullptr) {
    data->giveHiddenName();
    if (!olderIgnoresData) setAside(*this);
    setAside(*data);
    renames.push_back({data->hidden_, data->target_});
  }
  giveHiddenName();
  renames.push_back({hidden_, target_});
  renameAll(renames, target_);
  hasHiddenName_ = false;
  if (data != nullptr) data->hasHiddenName_ = false;
  for (const fs::path& file : obsolete) ::unlink(file.c_str());
  removeLeftovers();
}

void StagedFile::seal() {
  finishWriting(/*mustSync=*/true);
  giveHiddenName();
  ::close(std::exchange(descriptor_, -1));
  buffer_.shrink_to_fit();
}

void StagedFile::commitAll(std::deque<StagedFile>& files) {
  const auto renameRest = [&]() -> const StagedFile* {
    for (const StagedFile& file : files) {
      if (::rename(file.hidden_.c_str(), file.target_.c_str()) != 0 && errno != ENOENT)
        return &file;
    }
    return nullptr;
  };
  // No system call renames several files. The child finishes even if this process is killed, and
  // inherits the folder's lock.
  const pid_t child =
      forkProcess(Lifetime::Detached, [&] { return renameRest() == nullptr ? 0 : 1; });
  if (child > 0) awaitProcess(child);
  if (const StagedFile* failed = renameRest()) failed->fail();
  for (StagedFile& file : files) {
    file.hasHiddenName_ = false;
    file.removeLeftovers();
  }
}

std::array<fs::path, 2> StagedFile::hiddenVersionsOf(const fs::path& target) {
  return {hiddenStemOf(target) + "-new", hiddenStemOf(target) + "-old"};
}

fs::path StagedFile::targetOfHidden(const fs::path& file) {
  const std::string hidden = file.filename();
  std::string_view name = hidden;
  return absl::ConsumePrefix(&name, ".") && absl::ConsumeSuffix(&name, ".onnxopt-new") ? name : "";
}

// A killed run may have left any of these.
void StagedFile::removeLeftovers() const {
  for (const char* suffix : {"-old", "-data-old", "-data-new"}) ::unlink((stem_ + suffix).c_str());
}

void StagedFile::fail() const { failToWrite(target_, std::generic_category().message(errno)); }

}  // namespace onnxopt::io
