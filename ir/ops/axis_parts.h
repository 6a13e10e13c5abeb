#pragma once

#include <optional>

#include "ir/ops/axis_flow.h"

// Backward axis flow for an index that reshapes may merge with others, such as the batch in
// [batch * heads, sequence, size].

namespace onnxopt {

inline bool isSamePart(const AxisPart& a, const AxisPart& b) {
  return a.axis == b.axis && a.step == b.step;
}

/// Whether `part`, which counts to `extent`, is all that its axis of `value` counts.
bool isWholeAxis(const Value& value, const AxisPart& part, Dim extent);

/// Whether an attribute of `node` repeats the size of its result's `axis`, and so forbids a cut.
bool hasHeadCountAttribute(const Node& node, size_t axis);

struct OperandPart {
  size_t operand;
  AxisPart part;
  /// See OperandAxis.
  bool mayBroadcast = false;
};
using PartDemand = absl::InlinedVector<OperandPart, 3>;

/// The operands to cut, for a cut of the results along `part`, which counts to `extent`. Absent
/// unless the node is independent along it. See also hasShapeOperand.
std::optional<PartDemand> demandOnPart(const Node& node, const AxisPart& part, Dim extent);

}  // namespace onnxopt
