#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <optional>
#include <span>

#include "ir/tensor/tensor.h"

// Reading and building weights a chunk at a time, so that their size does not matter. Tensors here
// have their data, and hold no strings. `threads` is 0 for all cores. On one thread, chunks come in
// order. Their bounds never depend on the threads, and so neither does a result.

namespace onnxopt {

/// Few enough to stay in the second-level cache.
inline constexpr int64_t kElementsPerChunk = 1 << 16;

/// Consecutive elements of a tensor, in row-major order.
struct Chunk {
  int64_t first = 0;
  int64_t count = 0;
};

/// Cuts `count` elements into chunks of `chunkSize`, of which the last may be shorter.
void forEachChunk(int64_t count, int64_t chunkSize, unsigned threads,
                  absl::FunctionRef<void(Chunk)> visit);

/// The chunk as a tensor of rank 1. It starts at a whole byte.
TensorPtr chunkOf(const Tensor& tensor, Chunk chunk);

/// Fills `out` with the elements from `first` on, of a Float, Float16 or BFloat16 tensor.
void readFloats(const Tensor& tensor, int64_t first, std::span<float> out);

/// Builds tensors of whole-byte types.
class ChunkWriter {
 public:
  /// Works on one thread, in memory.
  ChunkWriter() = default;
  /// Once its tensors fill a memory budget, further ones go straight to a nameless file in
  /// `spillFolder`, or in the system's temporary folder if that is empty.
  ChunkWriter(unsigned threads, std::filesystem::path spillFolder)
      : threads_(threads), spillFolder_(std::move(spillFolder)) {}

  unsigned threads() const { return threads_; }

  /// Has `fill` write the bytes of each chunk of `chunkSize` elements.
  TensorPtr generate(DType dtype, Ints dims, int64_t chunkSize,
                     absl::FunctionRef<void(Chunk, char*)> fill);

  /// A tensor like `tensor`, with each chunkOf it replaced by what `transform` makes of that.
  TensorPtr map(const Tensor& tensor, absl::FunctionRef<TensorPtr(const Tensor&)> transform);

 private:
  unsigned threads_ = 1;
  std::optional<std::filesystem::path> spillFolder_;
  std::shared_ptr<DataFile> spillFile_;
  uint64_t residentBytes_ = 0;
};

}  // namespace onnxopt
