#pragma once

#include <algorithm>
#include <initializer_list>

#include "ir/builder/builder.h"
#include "ir/ops/operands.h"

// Sizes for the targets of Reshape and Expand. The rules of simplify-shapes then read them from the
// model's inputs, and share them among the layers.

namespace onnxopt::attention {

/// Dimension `axis` of `x`, as a list of one.
inline Value* sizeOf(Builder& builder, Value* x, size_t axis) {
  const auto position = static_cast<int64_t>(axis);
  const auto size = dimensionOf(x, position).constant();
  return size ? builder.list({*size}) : builder.dimensions(x, position, position + 1);
}

inline bool hasAll(const Builder& builder, std::initializer_list<Op> ops) {
  return std::ranges::all_of(ops, [&](Op op) { return builder.has(op); });
}

}  // namespace onnxopt::attention
