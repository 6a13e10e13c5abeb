#pragma once

#include <optional>

#include "ir/ops/window.h"

namespace onnxopt::conv {

/// A Conv or ConvTranspose of floats, whose weight and bias are constants with their data.
struct Convolution {
  Value* x;
  TensorPtr weight;
  /// Null for none.
  TensorPtr bias;
  Window window;

  int64_t inputsPerFilter() const { return weight->dims()[1]; }
};

/// Absent unless `node` is such an `op`, and well formed.
std::optional<Convolution> convolutionOf(const Node& node, Op op);

}  // namespace onnxopt::conv
