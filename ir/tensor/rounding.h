#pragma once

#include <optional>

#include "ir/tensor/chunks.h"

// Rounding weights to fewer bits. Each function takes a tensor that readFloats takes.

namespace onnxopt {

/// Of a tensor's finite elements other than zero. Both are 0 if it has none.
struct Magnitudes {
  float smallest = 0;
  float largest = 0;
  bool allFinite = true;
};
Magnitudes magnitudesOf(const Tensor& tensor, unsigned threads);

TensorPtr roundedToHalves(const Tensor& tensor, ChunkWriter& writer);

/// Int8 `elements` within ±127, and the float `scales` to multiply them by.
struct Quantized {
  TensorPtr elements;
  TensorPtr scales;
};

/// With a scale for each slice of the first `leadingAxes` axes. The scales have the tensor's rank.
/// Absent if an element is not finite. The tensor is not empty.
std::optional<Quantized> quantizedByRows(const Tensor& tensor, size_t leadingAxes,
                                         ChunkWriter& writer);

/// An entry, 1 or -1, of a Hadamard matrix H of any size that is a power of two. Its rows have
/// signs that spread a constant vector as evenly as they spread a spike.
int hadamardEntry(int64_t row, int64_t column);

/// For the second factor of a product, which is `matrix` or its transpose: multiplies each `block`
/// rows of it by the transpose of H, then gives each column a scale. `block` divides the rows.
///
/// Elements 2k and 2k + 1 of a column sum to at most 128 in magnitude. Without VNNI, x86 kernels
/// add those two products with uint8 operands in 16 bits, which so cannot saturate.
/// Absent if an element is not finite. The matrix is not empty.
std::optional<Quantized> quantizedByColumns(const Tensor& matrix, bool transpose, int64_t block,
                                            ChunkWriter& writer);

}  // namespace onnxopt
