#pragma once

#include <optional>
#include <vector>

#include "ir/ops/axis_parts.h"

namespace onnxopt::padding {

/// Where to cut a tensor down to one row of the batch and some of its positions. Attention scores
/// count positions twice: for the queries and for the keys.
struct RowAxes {
  std::optional<AxisPart> batch = {};
  absl::InlinedVector<AxisPart, 2> positions = {};
  /// Whether one of these axes may have size 1 and broadcast. Each is then a whole axis.
  bool mayBroadcast = false;

  bool isEmpty() const { return !batch && positions.empty(); }
  bool hasPositionsOn(size_t axis) const;
  /// Whether it cuts along the same parts, in any order.
  bool matches(const RowAxes& other) const;
};

/// Batch size and sequence length.
struct BatchShape {
  Dim batch;
  Dim sequence;
};

/// Whether each of `axes` is all that its axis of `value` counts.
bool areWholeAxes(const Value& value, const RowAxes& axes, BatchShape shape);

/// Where to cut each operand of `node`, for a cut of its results along `axes`. Absent unless the
/// node is independent along all of them.
std::optional<std::vector<RowAxes>> operandAxes(const Node& node, const RowAxes& axes,
                                                BatchShape shape);

/// The axis that a Softmax normalizes, if it is a single one.
std::optional<size_t> softmaxAxisOf(const Node& node);

}  // namespace onnxopt::padding
