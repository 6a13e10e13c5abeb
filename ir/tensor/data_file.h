#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace onnxopt {

/// A file that tensors are ranges of: the model itself, its external data, or the spill file.
class DataFile {
 public:
  /// Keeps the file open, so that its bytes stay readable after it is renamed over. Once a process
  /// holds many, further files are opened for each read instead. Throws Error.
  static std::shared_ptr<DataFile> open(const std::filesystem::path& path);

  /// A nameless file in `folder`, which vanishes with the process. Throws Error.
  static std::shared_ptr<DataFile> createTemporary(const std::filesystem::path& folder);

  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;
  ~DataFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  /// Throws Error if the file was written to, replaced or removed since it was opened.
  void requireUnchanged() const;

  /// A descriptor for reading the file, valid while this object lives.
  class Descriptor {
   public:
    explicit Descriptor(const DataFile& file);
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();
    int get() const { return descriptor_; }

   private:
    int descriptor_;
    bool owned_;
  };

  /// Fills `out` from `offset`. Safe from several threads. Throws Error.
  void read(uint64_t offset, std::span<char> out) const;
  /// Reads the whole file. Throws Error.
  std::string contents() const;

  /// Adds to a temporary file and returns where the bytes start. Throws Error.
  uint64_t append(std::span<const char> bytes);

 private:
  DataFile(std::filesystem::path path, int descriptor, uint64_t size);

  std::filesystem::path path_;
  int descriptor_;
  uint64_t size_;
  /// Its device, inode, size and times when it was opened.
  std::array<int64_t, 7> stamp_ = {};
};

}  // namespace onnxopt
