#include "ir/ops/axis_parts.h"

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt {

bool isWholeAxis(const Value& value, const AxisPart& part, Dim extent) {
  return part.step == 1 && dimensionOf(&value, static_cast<int64_t>(part.axis)) == extent;
}

bool hasHeadCountAttribute(const Node& node, size_t axis) {
  const auto countsHeads = [](const Attribute& each) { return each.name.ends_with("num_heads"); };
  return axis == 1 && node.output()->rank() == 4 &&
         std::ranges::any_of(node.attributes(), countsHeads);
}

std::optional<PartDemand> demandOnPart(const Node& node, const AxisPart& part, Dim extent) {
  const Value* first = node.input(0);
  const Value* result = node.output();
  if (first == nullptr || result == nullptr || !first->rank() || !result->rank()) {
    return std::nullopt;
  }
  if (isReshaping(node.op())) {
    const auto source = throughReshape(part, extent, *result->shape(), *first->shape());
    return source ? std::optional(PartDemand{{0, *source}}) : std::nullopt;
  }
  const bool isNewAxis = node.is(Op::Expand) && part.axis + *first->rank() < *result->rank();
  if (isNewAxis) return PartDemand();
  const std::optional<Demand> demand = demandOn(node, part.axis);
  if (!demand || hasHeadCountAttribute(node, part.axis)) return std::nullopt;
  PartDemand parts;
  for (const OperandAxis& each : *demand) {
    parts.push_back({each.operand, {each.axis, part.step}, each.mayBroadcast});
  }
  return parts;
}

}  // namespace onnxopt
