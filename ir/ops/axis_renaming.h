#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/ops/axis_flow.h"

// Adapting a node to operands that were transposed, or that gained or lost axes.

namespace onnxopt {

struct AxisRenaming {
  /// For each axis of the node's first operand, where it is in the new one, or kNoAxis if it is
  /// gone. Axes that none leads to are new, and the node is to be independent along them.
  AxisMap newAxes;
  /// The rank of the new first operand.
  size_t rank = 0;

  /// The renaming for an operand that is transposed by `permutation`.
  static AxisRenaming transposing(std::span<const int64_t> permutation);
};

/// The attributes and constant operands that a node needs in place of its own.
struct RemappedArguments {
  Attributes attributes = {};
  std::vector<std::pair<size_t, TensorPtr>> operands = {};
};

/// What makes `node` work on the same axes under their new numbers; Builder::rebuild applies it.
/// Operands that broadcast against the first are the caller's to convert. A Transpose still gives
/// its axes in the old order, and other results follow the new first operand.
///
/// Absent if an axis that the node works on is gone, or if the operator fixes its axes by position,
/// as a product or a convolution does.
std::optional<RemappedArguments> remappedArguments(const Node& node, const AxisRenaming& renaming);

}  // namespace onnxopt
