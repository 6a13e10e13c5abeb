#pragma once

#include <optional>

#include "ir/node.h"

// How the axes of a node's operands reappear in its results. Types must have been inferred.

namespace onnxopt::padding {

/// For each axis of an operand, the axis of the result that runs along it, or kNoAxis.
using AxisMap = absl::InlinedVector<int64_t, 6>;
inline constexpr int64_t kNoAxis = -1;

/// The axes of operand `index` along which `node` works on each slice alone, in all its results.
/// Absent for an operator that is not covered, and for those that isReshaping.
std::optional<AxisMap> independentAxes(const Node& node, size_t index);

/// For a node that mixes positions yet gives a result for each, such as attention or a convolution:
/// where the axes of its first operand are in its first result.
std::optional<AxisMap> alignedAxes(const Node& node);

/// Gives the elements of its first operand in their order, under another shape.
bool isReshaping(const Node& node);

/// Multiplies matrices.
bool isProduct(const Node& node);

}  // namespace onnxopt::padding
