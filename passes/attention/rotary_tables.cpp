#include "passes/attention/rotary_tables.h"

#include <algorithm>
#include <vector>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"

namespace onnxopt::attention {
namespace {

/// A constant table is read again for each layer.
constexpr int64_t kMostTableElements = int64_t{1} << 22;

/// Element `index` of each pair. Null if the data is missing.
TensorPtr elementsOfPairs(const TensorPtr& tensor, Pairing pairing, int64_t index) {
  std::vector<Stride> strides;
  for (const int64_t size : tensor->dims()) strides.push_back({.count = size});
  const int64_t half = tensor->dims().back() / 2;
  strides.back() = pairing == Pairing::Halves ? Stride{index * half, half} : Stride{index, half, 2};
  return sliced(tensor, strides);
}

bool constantHasEqualPairs(const TensorPtr& tensor, Pairing pairing) {
  if (tensor->elementCount() > kMostTableElements) return false;
  const TensorPtr first = elementsOfPairs(tensor, pairing, 0);
  return first != nullptr && sameContents(*first, *elementsOfPairs(tensor, pairing, 1));
}

bool joinsTwoCopies(const Node& node) {
  return node.is(Op::Concat) && node.inputCount() == 2 && node.input(0) == node.input(1) &&
         worksOnLastAxis(node);
}

/// Whether `node` gives each element twice in a row, as repeat_interleave does.
bool repeatsEachElement(const Node& node) {
  if (node.is(Op::Gather)) {
    const TensorPtr& indices = node.input(1)->constant();
    return indices != nullptr && indices->rank() == 1 && worksOnLastAxis(node) &&
           constantHasEqualPairs(indices, Pairing::Neighbours);
  }
  const Node* doubling = node.is(Op::Reshape) ? node.input(0)->producer() : nullptr;
  return doubling != nullptr && dimensionOf(node.input(0), -1) == 2 &&
         (doubling->is(Op::Expand) || doubling->is(Op::Tile) || joinsTwoCopies(*doubling)) &&
         dimensionOf(doubling->input(0), -1) == 1;
}

/// The operands whose last axis becomes the node's, each slice alone. Empty if it is made
/// otherwise.
Demand columnOperandsOf(const Node& node) {
  const Value* result = node.output();
  if (node.outputCount() != 1) return {};
  const Demand demand = demandOn(node, *result->rank() - 1).value_or(Demand());
  const auto isLastAxis = [&](const OperandAxis& each) {
    const Value* operand = node.input(each.operand);
    return each.axis + 1 == operand->rank() && dimensionOf(operand, -1) == dimensionOf(result, -1);
  };
  return std::ranges::all_of(demand, isLastAxis) ? demand : Demand();
}

bool hasEqualPairsWithin(const Value* table, Pairing pairing, int depth) {
  if (table->constant() != nullptr) return constantHasEqualPairs(table->constant(), pairing);
  const Node* node = table->producer();
  if (node == nullptr || depth == 0) return false;
  if (pairing == Pairing::Halves ? joinsTwoCopies(*node) : repeatsEachElement(*node)) return true;
  const Demand operands = columnOperandsOf(*node);
  return !operands.empty() && operands.size() <= 2 &&
         std::ranges::all_of(operands, [&](const OperandAxis& each) {
           return hasEqualPairsWithin(node->input(each.operand), pairing, depth - 1);
         });
}

}  // namespace

bool worksOnLastAxis(const Node& node) {
  const auto axis = axisOf(node);
  return axis && *axis + 1 == node.input(0)->rank();
}

int64_t halfWidthOf(const Value* value) {
  const int64_t width = dimensionOf(value, -1).constant().value_or(0);
  return width % 2 == 0 ? width / 2 : 0;
}

bool hasEqualPairs(const Value* table, Pairing pairing) {
  constexpr int kDepth = 8;
  return halfWidthOf(table) > 0 && hasEqualPairsWithin(table, pairing, kDepth);
}

Value* buildFirstOfPairs(Builder& builder, Value* table, Pairing pairing) {
  const int64_t half = halfWidthOf(table);
  const int64_t last = std::ssize(*table->shape()) - 1;
  if (pairing == Pairing::Neighbours) return builder.slice(table, {0}, {2 * half}, {last}, {2});
  const Node* node = table->producer();
  if (node != nullptr && joinsTwoCopies(*node)) return node->input(0);
  // The operands of these depend on the width. Other nodes can do without the second half.
  if (node == nullptr || hasShapeOperand(node->op()) || node->is(Op::Squeeze))
    return builder.slice(table, {0}, {half}, {last});
  Values inputs = node->inputs();
  for (const OperandAxis& each : columnOperandsOf(*node))
    inputs[each.operand] = buildFirstOfPairs(builder, inputs[each.operand], pairing);
  return builder.createLike(*node, inputs).output();
}

}  // namespace onnxopt::attention
