#include <dlfcn.h>
#include <fmt/format.h>
#include <zip.h>

#include <array>
#include <memory>

#include "ir/io/samples/npy.h"
#include "ir/support/error.h"

namespace onnxopt::io {
namespace {

/// libzip brings OpenSSL with it, which would slow the start of every run, so it is loaded on first
/// need.
class Libzip {
  template <typename Function>
  Function find(const char* name) const {
    void* symbol = library_ != nullptr ? ::dlsym(library_, name) : nullptr;
    if (symbol == nullptr) {
      throw Error(fmt::format("reading .npz files needs libzip: {}", printable(::dlerror())));
    }
    return reinterpret_cast<Function>(symbol);
  }

  void* library_ = ::dlopen("libzip.so.5", RTLD_NOW | RTLD_LOCAL);

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a name that is being declared.
#define ONNXOPT_IMPORT(member, name) decltype(&(name)) member = find<decltype(&(name))>(#name)
  ONNXOPT_IMPORT(createSource, zip_source_buffer_create);
  ONNXOPT_IMPORT(freeSource, zip_source_free);
  ONNXOPT_IMPORT(openArchive, zip_open_from_source);
  ONNXOPT_IMPORT(closeArchive, zip_discard);
  ONNXOPT_IMPORT(archiveError, zip_strerror);
  ONNXOPT_IMPORT(countMembers, zip_get_num_entries);
  ONNXOPT_IMPORT(describeMember, zip_stat_index);
  ONNXOPT_IMPORT(openMember, zip_fopen_index);
  ONNXOPT_IMPORT(readMember, zip_fread);
  ONNXOPT_IMPORT(closeMember, zip_fclose);
  ONNXOPT_IMPORT(memberError, zip_file_strerror);
#undef ONNXOPT_IMPORT
};

const Libzip& libzip() {
  static const Libzip loaded;
  return loaded;
}

struct Close {
  void operator()(zip_t* archive) const { libzip().closeArchive(archive); }
  void operator()(zip_file_t* member) const { libzip().closeMember(member); }
};

std::unique_ptr<zip_t, Close> openArchive(std::string_view bytes) {
  zip_source_t* source = libzip().createSource(bytes.data(), bytes.size(), 0, nullptr);
  zip_t* archive = bytes.empty() ? nullptr : libzip().openArchive(source, ZIP_RDONLY, nullptr);
  if (archive == nullptr) {
    libzip().freeSource(source);
    throw Error("not an .npz archive, or a truncated one; save the inputs with numpy.savez");
  }
  return std::unique_ptr<zip_t, Close>(archive);
}

/// Memory grows with the bytes that arrive, not with the size that the archive claims.
std::string inflate(zip_t* archive, const zip_stat_t& status) {
  if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE) {
    throw Error("it is compressed in a way that NumPy does not use");
  }
  const std::unique_ptr<zip_file_t, Close> member(libzip().openMember(archive, status.index, 0));
  if (member == nullptr) throw Error(libzip().archiveError(archive));
  std::string bytes;
  std::array<char, 16U << 10U> piece{};
  while (const zip_int64_t count = libzip().readMember(member.get(), piece.data(), piece.size())) {
    if (count < 0) throw Error(libzip().memberError(member.get()));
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
  const auto count = static_cast<zip_uint64_t>(libzip().countMembers(archive.get(), 0));
  for (zip_uint64_t i = 0; i < count; ++i) {
    zip_stat_t status{};
    if (libzip().describeMember(archive.get(), i, 0, &status) != 0) {
      throw Error(libzip().archiveError(archive.get()));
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
