#include "ir/io/content_hash.h"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "ir/tensor/data_file.h"

namespace onnxopt::io {
namespace {

std::string hexOf(XXH128_hash_t hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

std::string contentHash(std::string_view bytes) {
  return hexOf(XXH3_128bits(bytes.data(), bytes.size()));
}

std::string contentHash(const Tensor::FileRange& range) {
  constexpr uint64_t kPiece = 256U << 10U;
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  std::string piece;
  for (uint64_t done = 0; done < range.size; done += kPiece) {
    piece.resize(std::min(kPiece, range.size - done));
    range.file->read(range.offset + done, piece);
    XXH3_128bits_update(&state, piece.data(), piece.size());
  }
  return hexOf(XXH3_128bits_digest(&state));
}

}  // namespace onnxopt::io
