#include "ir/io/external_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/error.h"
#include "ir/tensor/data_file.h"

namespace onnxopt::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLfsSignature = "version https://git-lfs";

[[noreturn]] void refuse(std::string_view location, std::string_view problem) {
  throw Error(fmt::format("the external data location {} {}; data must lie in the model's folder",
                          quote(location), problem));
}

fs::path checkedLocation(const std::string& location) {
  if (location.find('\0') != std::string::npos) refuse(location, "is not a file name");
  fs::path path = normalLocation(location);
  const bool hasDrive = path.native().size() > 2 && path.native().substr(1, 2) == ":/";
  if (path.is_absolute() || hasDrive) refuse(location, "is absolute");
  if (!path.empty() && *path.begin() == "..") refuse(location, "leads outside");
  return path;
}

bool holdsLfsPointer(const DataFile& file) {
  std::string head(std::min<uint64_t>(file.size(), kLfsSignature.size()), '\0');
  file.read(0, head);
  return isLfsPointer(head);
}

/// The first link or file in a folder called "blobs" that the links from `path` lead to, or empty.
fs::path hubBlobOf(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path folder = realFolderOf(path);
    if (folder.filename() == "blobs") return folder / path.filename();
    std::error_code isNoLink;
    path = folder / fs::read_symlink(path, isNoLink);
    if (isNoLink) break;
  }
  return {};
}

/// In a Hugging Face cache, a model and its data are links into CACHE/REPOSITORY/blobs. An entry
/// there is a file, or a link to CACHE/blobs/XX/HASH in a store that all repositories share.
bool isInSameHubRepository(const fs::path& data, const fs::path& model) {
  const fs::path blob = hubBlobOf(data);
  const fs::path blobs = blob.parent_path();
  if (blob.empty() || blobs != hubBlobOf(model).parent_path()) return false;
  const fs::path real = resolved(blob);
  const fs::path store = blobs.parent_path().parent_path() / "blobs";
  const std::string hash = real.filename();
  std::error_code error;
  return real.parent_path() == blobs ||
         (real == store / hash.substr(0, 2) / hash &&
          fs::is_regular_file(store / ".huggingface-shared-blobs", error));
}

}  // namespace

fs::path normalLocation(std::string location) {
  std::ranges::replace(location, '\\', '/');
  return fs::path(std::move(location)).lexically_normal();
}

fs::path realFolderOf(const fs::path& file) {
  std::error_code error;
  fs::path folder = fs::absolute(file, error).parent_path();
  fs::path real = fs::weakly_canonical(folder, error);
  if (error) return folder;
  return real.has_filename() ? real : real.parent_path();
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  return error ? realFolderOf(path) / path.filename() : real;
}

std::vector<fs::path> listFolder(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

bool liesWithin(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

bool isLfsPointer(std::string_view head) { return head.starts_with(kLfsSignature); }

std::optional<Tensor::FileRange> ExternalFiles::find(const std::string& location, uint64_t offset,
                                                     std::optional<uint64_t> size) {
  Entry& entry = entryFor(location);
  ExternalFile& external = entry.external;
  if (external.file == nullptr) return std::nullopt;
  const uint64_t fileSize = external.file->size();
  if (offset > fileSize || size.value_or(0) > fileSize - offset) {
    external.file = nullptr;
    external.problem = fmt::format("is too short ({} bytes, but a tensor ends at {})", fileSize,
                                   offset + size.value_or(0));
    hasRevokedFile_ = hasRevokedFile_ || entry.isInUse;
    return std::nullopt;
  }
  entry.isInUse = true;
  return Tensor::FileRange{external.file, offset, size.value_or(fileSize - offset)};
}

std::vector<ExternalFile> ExternalFiles::files() const {
  std::vector<ExternalFile> files;
  files.reserve(entries_.size());
  for (const Entry& entry : entries_) files.push_back(entry.external);
  return files;
}

ExternalFiles::Entry& ExternalFiles::entryFor(const std::string& location) {
  if (const auto found = indices_.find(location); found != indices_.end()) {
    return entries_[found->second];
  }
  const fs::path normal = checkedLocation(location);
  const size_t index = indices_.try_emplace(normal.native(), entries_.size()).first->second;
  if (index == entries_.size()) {
    entries_.push_back({.external = open(location, modelPath_.parent_path() / normal)});
  }
  indices_.try_emplace(location, index);
  return entries_[index];
}

ExternalFile ExternalFiles::open(const std::string& location, const fs::path& path) const {
  const auto unavailable = [&](std::string problem) {
    return ExternalFile{.location = location, .problem = std::move(problem)};
  };
  if (modelPath_.empty()) return unavailable("is missing");
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error == std::errc::no_such_file_or_directory) return unavailable("is missing");
  if (error) return unavailable(fmt::format("cannot be read ({})", error.message()));
  if (!liesWithin(real, realFolderOf(modelPath_)) && !isInSameHubRepository(path, modelPath_))
    refuse(location, "is a link that leads outside");
  if (!fs::is_regular_file(real, error)) return unavailable("is not a regular file");
  try {
    std::shared_ptr<const DataFile> file = DataFile::open(path);
    if (holdsLfsPointer(*file)) return unavailable("is a Git LFS pointer");
    return {.location = location, .file = std::move(file)};
  } catch (const Error& failure) {
    return unavailable(fmt::format("is unreadable ({})", failure.what()));
  }
}

}  // namespace onnxopt::io
