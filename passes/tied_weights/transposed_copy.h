#pragma once

#include "ir/tensor/tensor.h"

namespace onnxopt::tied_weights {

/// Whether the matrix `copy` is the matrix `table` transposed, bit for bit. It holds little of them
/// at a time, and stops at the first difference. False if data is missing. `threads` is 0 for all
/// cores.
bool isTransposedCopy(const Tensor& copy, const Tensor& table, unsigned threads = 1);

}  // namespace onnxopt::tied_weights
