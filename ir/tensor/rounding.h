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

/// A change to both factors of a product that leaves it as it is, and has them lose less to
/// rounding. With s the factors, and H on each block of features: x W = ((x / s) H / block) (H^T (s
/// W)).
struct FeatureTransform {
  int64_t features = 0;
  /// How many features are rotated together, which spreads an outlier over them. It divides them.
  int64_t block = 1;
  /// One for each feature, or none.
  std::span<const float> factors = {};
};

/// Turns the `elements` of W, which has a row for each feature, into those of H^T (s W).
void transformRows(std::span<float> elements, const FeatureTransform& transform);

/// For the second factor of a product, which is `matrix` or its transpose: applies `transform`,
/// then gives each column a scale.
///
/// Elements 2k and 2k + 1 of a column sum to at most 128 in magnitude. Without VNNI, x86 kernels
/// add those two products with uint8 operands in 16 bits, which so cannot saturate.
/// Absent if an element is not finite. The matrix is not empty.
std::optional<Quantized> quantizedByColumns(const Tensor& matrix, bool transpose,
                                            const FeatureTransform& transform, ChunkWriter& writer);

}  // namespace onnxopt
