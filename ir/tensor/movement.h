#pragma once

#include <span>

#include "ir/tensor/tensor.h"

// Rearranging the elements of a tensor, whatever their width. Each function gives null for missing
// data, for strings, and for arguments that do not fit the tensor. `threads` is 0 for all cores.

namespace onnxopt {

/// Axis `i` of the result is axis `permutation[i]` of `tensor`.
TensorPtr transposed(const TensorPtr& tensor, std::span<const int64_t> permutation,
                     unsigned threads = 1);

TensorPtr concatenated(std::span<const TensorPtr> parts, size_t axis);

/// `count` indices along one axis.
struct Stride {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;
};

/// Takes one Stride per axis, and reads no more of a file than the span that they cover.
TensorPtr sliced(const TensorPtr& tensor, std::span<const Stride> strides, unsigned threads = 1);

/// Indices `begin` up to `end` of `axis`.
TensorPtr sliced(const TensorPtr& tensor, size_t axis, int64_t begin, int64_t end);

/// The given indices of `axis`, which count from the end if negative. The rank stays.
TensorPtr gathered(const TensorPtr& tensor, size_t axis, std::span<const int64_t> indices);

/// `tensor` broadcast to exactly `dims`.
TensorPtr expanded(const TensorPtr& tensor, const Ints& dims);

/// The dimensions that broadcasting gives, if it succeeds.
std::optional<Ints> broadcastDims(const Ints& a, const Ints& b);

}  // namespace onnxopt
