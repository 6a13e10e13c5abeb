#pragma once

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt::surgery {

/// `shape`, the new shape for the result of `node`, with an unknown size where that is a Reshape
/// whose -1 has to stay: before opset 14, a computed size of 0 would copy a dimension instead.
inline Dims keepingInferredSize(const Node& node, Dims shape) {
  if (!node.is(Op::Reshape) || node.model().opset() >= 14) return shape;
  const Dims given = contentsOf(node.input(1)).value_or(Dims());
  if (given.size() != shape.size() || !std::ranges::all_of(shape, &Dim::isKnown)) return shape;
  const auto axis = std::ranges::find(given, Dim(-1)) - given.begin();
  if (axis < std::ssize(given) && !dimensionOf(node.output(), axis).isPositive())
    shape[axis] = Dim();
  return shape;
}

}  // namespace onnxopt::surgery
