#include "passes/padding/row_axes.h"

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt::padding {

bool RowAxes::hasPositionsOn(size_t axis) const {
  return std::ranges::count(positions, axis, &AxisPart::axis) > 0;
}

bool RowAxes::matches(const RowAxes& other) const {
  const bool sameBatch = batch && other.batch ? isSamePart(*batch, *other.batch)
                                              : batch.has_value() == other.batch.has_value();
  return sameBatch && mayBroadcast == other.mayBroadcast &&
         std::ranges::is_permutation(positions, other.positions, isSamePart);
}

bool areWholeAxes(const Value& value, const RowAxes& axes, BatchShape shape) {
  const auto isWhole = [&](const AxisPart& part) {
    return isWholeAxis(value, part, shape.sequence);
  };
  return (!axes.batch || isWholeAxis(value, *axes.batch, shape.batch)) &&
         std::ranges::all_of(axes.positions, isWhole);
}

std::optional<std::vector<RowAxes>> operandAxes(const Node& node, const RowAxes& axes,
                                                BatchShape shape) {
  std::vector<RowAxes> operands(node.inputCount());
  const auto follow = [&](const AxisPart& part, bool isBatch) {
    const std::optional<PartDemand> demand =
        demandOnPart(node, part, isBatch ? shape.batch : shape.sequence);
    if (!demand) return false;
    for (const OperandPart& each : *demand) {
      if (each.mayBroadcast && !areWholeAxes(*node.output(), axes, shape)) return false;
      RowAxes& operand = operands[each.operand];
      operand.mayBroadcast |= each.mayBroadcast;
      if (isBatch) {
        operand.batch = each.part;
      } else {
        operand.positions.push_back(each.part);
      }
    }
    return true;
  };
  if (axes.batch && !follow(*axes.batch, /*isBatch=*/true)) return std::nullopt;
  for (const AxisPart& part : axes.positions) {
    if (!follow(part, /*isBatch=*/false)) return std::nullopt;
  }
  return operands;
}

std::optional<size_t> softmaxAxisOf(const Node& node) {
  const std::optional<AxisMap> axes =
      node.is(Op::Softmax) ? independentAxes(node, 0) : std::nullopt;
  return axes && std::ranges::count(*axes, kNoAxis) == 1 ? axisOf(node) : std::nullopt;
}

}  // namespace onnxopt::padding
