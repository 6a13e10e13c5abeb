#include <fmt/format.h>
#include <zip.h>

#include <array>
#include <memory>

#include "ir/io/samples/npy.h"
#include "ir/support/error.h"

namespace onnxopt::io {
namespace {

struct Close {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* member) const { zip_fclose(member); }
};

std::unique_ptr<zip_t, Close> openArchive(std::string_view bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  zip_t* archive = bytes.empty() ? nullptr : zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (archive == nullptr) {
    zip_source_free(source);
    throw Error("not an .npz archive, or a truncated one; save the inputs with numpy.savez");
  }
  return std::unique_ptr<zip_t, Close>(archive);
}

/// Memory grows with the bytes that arrive, not with the size that the archive claims.
std::string inflate(zip_t* archive, const zip_stat_t& status) {
  if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE) {
    throw Error("it is compressed in a way that NumPy does not use");
  }
  const std::unique_ptr<zip_file_t, Close> member(zip_fopen_index(archive, status.index, 0));
  if (member == nullptr) throw Error(zip_strerror(archive));
  std::string bytes;
  std::array<char, 16U << 10U> piece{};
  while (const zip_int64_t count = zip_fread(member.get(), piece.data(), piece.size())) {
    if (count < 0) throw Error(zip_file_strerror(member.get()));
    bytes.append(piece.data(), static_cast<size_t>(count));
    if (bytes.size() > status.size) throw Error("it is longer than the archive says");
  }
  return bytes;
}

}  // namespace

NamedTensors parseNpz(std::string_view bytes) {
  constexpr std::string_view kExtension = ".npy";
  const auto archive = openArchive(bytes);
  NamedTensors tensors;
  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive.get(), 0));
  for (zip_uint64_t i = 0; i < count; ++i) {
    zip_stat_t status{};
    if (zip_stat_index(archive.get(), i, 0, &status) != 0) {
      throw Error(zip_strerror(archive.get()));
    }
    std::string_view name = status.name;
    if (name.ends_with(kExtension)) name.remove_suffix(kExtension.size());
    try {
      tensors[std::string(name)] = parseNpy(inflate(archive.get(), status));
    } catch (const Error& error) {
      throw Error(fmt::format("array {}: {}", quote(name), error.what()));
    }
  }
  return tensors;
}

}  // namespace onnxopt::io
