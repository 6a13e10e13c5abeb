#pragma once

#include <optional>

#include "ir/node.h"

// Along which axes does a node treat each slice alone? Types must have been inferred.
//
// A result axis is *independent* if cutting the results along it gives the same as running the node
// on operands that are cut alike. Any choice of indices will do for the cut: a slice, a gather, a
// permutation.

namespace onnxopt {

/// For each axis of an operand, the axis of the result that runs along it, or kNoAxis.
using AxisMap = absl::InlinedVector<int64_t, 6>;
inline constexpr int64_t kNoAxis = -1;

/// Forwards: the independent axes that operand `index` has a part in, in all the node's results.
/// The operand's dimension may be a 1 that broadcasts. Absent if nothing is known of the node.
std::optional<AxisMap> independentAxes(const Node& node, size_t index);

/// For a caller that changes the size of an axis: independentAxes, and also those that a Slice
/// takes whole or that a Resize gives a size, whose bounds or sizes the caller must then change
/// too. For a recurrence, they are axes of the result Y.
std::optional<AxisMap> resizableAxes(const Node& node, size_t index);

/// The axis of result `output` that resizableAxes calls `axis`.
size_t axisInResult(const Node& node, size_t output, size_t axis);

/// Whether a 1 in the shape of that operand stands for any size.
bool broadcasts(const Use& use);

struct OperandAxis {
  size_t operand;
  size_t axis;
  /// Whether its size may be 1 on some run on which the result's is not.
  bool mayBroadcast = false;
};
using Demand = absl::InlinedVector<OperandAxis, 3>;

/// Backwards: the operands to cut, for a cut of the results along `resultAxis`. The others stay
/// whole, as do those that always broadcast. Absent unless the axis is independent.
std::optional<Demand> demandOn(const Node& node, size_t resultAxis);

/// Whether the second operand holds sizes of the result, so that a cut has to change it too.
inline bool hasShapeOperand(Op op) { return op == Op::Reshape || op == Op::Expand; }

/// An index that a reshape may have merged with others: it is the index along `axis`, divided by
/// `step`, modulo its extent. In [batch * sequence, hidden], the batch is {0, sequence}.
struct AxisPart {
  size_t axis = 0;
  Dim step = 1;
};

/// Where `part`, which counts to `extent` in a tensor of shape `from`, is after a reshape to `to`.
/// It serves in either direction. Absent unless it lies within one axis there.
std::optional<AxisPart> throughReshape(AxisPart part, Dim extent, const Dims& from, const Dims& to);

/// For a node that mixes positions yet gives a result for each, such as attention or a convolution:
/// where the axes of its first operand are in its first result.
std::optional<AxisMap> alignedAxes(const Node& node);

}  // namespace onnxopt
