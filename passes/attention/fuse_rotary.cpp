#include "passes/attention/fuse_rotary.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/attention/sizes.h"
#include "passes/framework/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::attention {
namespace {

constexpr int kTableDepth = 8;
/// A constant table is read again for each layer.
constexpr int64_t kMostTableElements = int64_t{1} << 22;

/// Pairs element i of the last axis of `x` with element i + half, and turns each pair.
struct Rotation {
  Value* x;
  Value* cos;
  Value* sin;
  /// Whether the tables give each angle twice, once for each half.
  bool isDoubled;
};

bool worksOnLastAxis(const Node& node) {
  const auto axis = axisOf(node);
  return axis && *axis + 1 == node.input(0)->rank();
}

/// Half of the last dimension, or 0 if that is not a constant and even.
int64_t halfWidthOf(const Value* value) {
  const int64_t width = dimensionOf(value, -1).constant().value_or(0);
  return width % 2 == 0 ? width / 2 : 0;
}

/// The tensor of which `half` is half `index`, along the last axis. Or null.
Value* wholeOf(const Value* half, size_t index) {
  const Node* node = half->producer();
  if (node == nullptr || node->input(0) == nullptr) return nullptr;
  Value* whole = node->input(0);
  const int64_t width = halfWidthOf(whole);
  if (width == 0 || dimensionOf(half, -1) != width) return nullptr;
  if (node->is(op::Split))
    return node->outputCount() == 2 && half->index() == index ? whole : nullptr;
  const auto ranges = node->is(op::Slice) ? rangesOf(*node) : std::nullopt;
  const bool isHalf = ranges && ranges->size() == 1 && ranges->front().step == 1 &&
                      extentOf(ranges->front(), 2 * width).first == (index == 0 ? 0 : width);
  return isHalf ? whole : nullptr;
}

Value* wholeOfBoth(const Value* first, const Value* second) {
  Value* whole = wholeOf(first, 0);
  return whole == wholeOf(second, 1) ? whole : nullptr;
}

/// What `product` multiplies `factor` by, or null.
Value* cofactorIn(const Value* product, const Value* factor) {
  const Node* mul = soleProducer(product, op::Mul);
  const bool reads = mul != nullptr && (mul->input(0) == factor || mul->input(1) == factor);
  return reads ? otherOperand(*mul, factor) : nullptr;
}

/// The table of which `table` is a copy with its first half negated, or null. See
/// share-rotary-sign.
Value* unsignedTableOf(const Value* table) {
  const Node* mul = table->producerIf(op::Mul);
  const TensorPtr signs = mul != nullptr ? mul->input(1)->constant() : nullptr;
  const int64_t half = halfWidthOf(table);
  if (signs == nullptr || signs->dims() != Ints{2 * half}) return nullptr;
  std::vector<double> expected(2 * half, 1);
  std::fill_n(expected.begin(), half, -1);
  return signs->toDoubles() == expected ? mul->input(0) : nullptr;
}

/// x * cos + Concat(-second, first) * sin
std::optional<Rotation> rotationEndingIn(const Value* kept, const Value* turned) {
  const Node* mul = soleProducer(turned, op::Mul);
  for (size_t side = 0; side < 2 && mul != nullptr; ++side) {
    const Node* concat = soleProducer(mul->input(side), op::Concat);
    if (concat == nullptr || concat->inputCount() != 2 || !worksOnLastAxis(*concat)) continue;
    const Node* neg = concat->input(0)->producerIf(op::Neg);
    Value* x = wholeOfBoth(concat->input(1), neg != nullptr ? neg->input(0) : concat->input(0));
    Value* cos = x != nullptr ? cofactorIn(kept, x) : nullptr;
    Value* sin = neg != nullptr ? mul->input(1 - side) : unsignedTableOf(mul->input(1 - side));
    if (cos != nullptr && sin != nullptr) return Rotation{x, cos, sin, true};
  }
  return std::nullopt;
}

/// Concat(first * cos - second * sin, first * sin + second * cos)
std::optional<Rotation> rotationByHalves(const Node& concat) {
  if (concat.inputCount() != 2) return std::nullopt;
  const Node* sub = soleProducer(concat.input(0), op::Sub);
  const Node* add = soleProducer(concat.input(1), op::Add);
  if (sub == nullptr || add == nullptr || !worksOnLastAxis(concat)) return std::nullopt;
  const Node* firstCos = soleProducer(sub->input(0), op::Mul);
  const Node* secondSin = soleProducer(sub->input(1), op::Mul);
  if (firstCos == nullptr || secondSin == nullptr) return std::nullopt;
  for (const Value* first : firstCos->inputs()) {
    for (const Value* second : secondSin->inputs()) {
      const Rotation rotation{wholeOfBoth(first, second), otherOperand(*firstCos, first),
                              otherOperand(*secondSin, second), false};
      for (size_t side = 0; side < 2 && rotation.x != nullptr; ++side) {
        if (cofactorIn(add->input(side), first) == rotation.sin &&
            cofactorIn(add->input(1 - side), second) == rotation.cos) {
          return rotation;
        }
      }
    }
  }
  return std::nullopt;
}

TensorPtr halfOfConstant(const TensorPtr& tensor, int64_t index) {
  const int64_t half = tensor->dims().back() / 2;
  return sliced(tensor, tensor->rank() - 1, index * half, (index + 1) * half);
}

bool joinsTwoCopies(const Node& node) {
  return node.is(op::Concat) && node.inputCount() == 2 && node.input(0) == node.input(1) &&
         worksOnLastAxis(node);
}

/// The operands whose last axis becomes the node's, each slice alone. Empty if it is made
/// otherwise.
Demand columnOperandsOf(const Node& node) {
  const Value* result = node.output();
  const Demand demand = demandOn(node, *result->rank() - 1).value_or(Demand());
  const auto isLastAxis = [&](const OperandAxis& each) {
    const Value* operand = node.input(each.operand);
    return each.axis + 1 == operand->rank() && dimensionOf(operand, -1) == dimensionOf(result, -1);
  };
  return node.outputCount() == 1 && std::ranges::all_of(demand, isLastAxis) ? demand : Demand();
}

bool hasEqualHalves(const Value* table, int depth = kTableDepth) {
  if (const TensorPtr& tensor = table->constant()) {
    const TensorPtr first =
        tensor->elementCount() <= kMostTableElements ? halfOfConstant(tensor, 0) : nullptr;
    return first != nullptr && sameContents(*first, *halfOfConstant(tensor, 1));
  }
  const Node* node = table->producer();
  if (node == nullptr || depth == 0) return false;
  if (joinsTwoCopies(*node)) return true;
  const Demand operands = columnOperandsOf(*node);
  return !operands.empty() && operands.size() <= 2 &&
         std::ranges::all_of(operands, [&](const OperandAxis& each) {
           return hasEqualHalves(node->input(each.operand), depth - 1);
         });
}

/// The first half of a table that hasEqualHalves, computed without the second.
Value* buildFirstHalf(Builder& builder, Value* table) {
  const Node* node = table->producer();
  if (node != nullptr && joinsTwoCopies(*node)) return node->input(0);
  if (node == nullptr || spellsSizes(node->op()) || node->is(op::Squeeze))
    return builder.slice(table, {0}, {halfWidthOf(table)}, {std::ssize(*table->shape()) - 1});
  Values inputs = node->inputs();
  for (const OperandAxis& each : columnOperandsOf(*node))
    inputs[each.operand] = buildFirstHalf(builder, inputs[each.operand]);
  return builder.createLike(*node, inputs).output();
}

/// The shape of `table` as it broadcasts against a tensor of rank 4.
Dims paddedShapeOf(const Value* table) {
  Dims shape = *table->shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return shape;
}

/// The axis of `x` along which the angles are the same. The operator takes it for the heads.
std::optional<size_t> headAxisOf(const Rotation& rotation) {
  const Dims& shape = *rotation.x->shape();
  const auto isShared = [&](size_t axis) {
    return paddedShapeOf(rotation.cos)[axis] == 1 && paddedShapeOf(rotation.sin)[axis] == 1;
  };
  if (isShared(1)) return 1;
  return isShared(2) && shape[2].isConstant() && shape[2].isPositive() ? std::optional(2)
                                                                       : std::nullopt;
}

std::optional<Rotation> rotationOf(const Node& last) {
  const Value* result = last.output();
  if (result == nullptr || result->rank() != 4) return std::nullopt;
  std::optional<Rotation> rotation;
  if (last.is(op::Concat)) rotation = rotationByHalves(last);
  for (size_t side = 0; side < 2 && last.is(op::Add) && !rotation; ++side)
    rotation = rotationEndingIn(last.input(side), last.input(1 - side));
  if (!rotation || !sameShape(rotation->x, result) ||
      !hasKernel(op::RotaryEmbedding, result->dtype(), firstOpset(op::RotaryEmbedding))) {
    return std::nullopt;
  }
  const int64_t width = halfWidthOf(result) * (rotation->isDoubled ? 2 : 1);
  const auto fits = [&](const Value* table) {
    return dimensionOf(table, -1) == width && table->rank() <= 4 &&
           (!rotation->isDoubled || hasEqualHalves(table));
  };
  return fits(rotation->cos) && fits(rotation->sin) && headAxisOf(*rotation) ? rotation
                                                                             : std::nullopt;
}

/// `table` as the operator takes it: [batch, positions, half], with no broadcasting.
Value* buildTable(Builder& builder, Value* table, const Rotation& rotation, size_t headAxis) {
  Dims shape = paddedShapeOf(table);
  const size_t rank = *table->rank();
  if (rotation.isDoubled) table = buildFirstHalf(builder, table);
  if (rank + headAxis >= 4)
    table = builder.squeeze(table, {static_cast<int64_t>(rank + headAxis - 4)});
  const size_t positionAxis = 3 - headAxis;
  const bool hasBatch = shape[0] == dimensionOf(rotation.x, 0);
  const bool hasPositions = shape[positionAxis] == dimensionOf(rotation.x, positionAxis);
  if (hasBatch && hasPositions && rank == 4) return table;
  Value* one = builder.list({1});
  Value* batch = hasBatch ? one : sizeOf(builder, rotation.x, 0);
  Value* positions = hasPositions ? one : sizeOf(builder, rotation.x, positionAxis);
  return builder.create(op::Expand, {table, builder.concat({batch, positions, one}, 0)});
}

// x * cos + Concat(-second, first) * sin -> RotaryEmbedding(x, half of cos, half of sin)
//
// This is the operator's definition, provided that both halves turn by the same angles.
bool fuseRotaryEmbedding(Node& last, Rewriter& rewriter) {
  if (!rewriter.has(op::RotaryEmbedding)) return false;
  const std::optional<Rotation> rotation = rotationOf(last);
  if (!rotation || !rewriter.has(op::Expand)) return false;
  const size_t headAxis = *headAxisOf(*rotation);
  Value* cos = buildTable(rewriter, rotation->cos, *rotation, headAxis);
  Value* sin = buildTable(rewriter, rotation->sin, *rotation, headAxis);
  if (headAxis == 1) {
    rewriter.replaceNode(last, {rewriter.create(op::RotaryEmbedding, {rotation->x, cos, sin})});
    return true;
  }
  // With the positions first, the operator takes the heads side by side.
  const int64_t heads = dimensionOf(rotation->x, 2).offset();
  const int64_t width = dimensionOf(rotation->x, 3).offset();
  Value* flat = rewriter.reshape(rotation->x, {0, 0, heads * width});
  Value* turned = rewriter.create(op::RotaryEmbedding, {flat, cos, sin}, {{"num_heads", heads}});
  rewriter.replaceNode(last, {rewriter.reshape(turned, {0, 0, heads, width})});
  return true;
}

}  // namespace

bool isFusableRotation(const Node& node) {
  return (node.is(op::Add) || node.is(op::Concat)) && rotationOf(node);
}

void addRotaryFusionRules(RuleSet& rules) {
  rules.add({.name = "fuse-rotary-embedding",
             .summary = "Recognize RotaryEmbedding",
             .roots = {op::Add, op::Concat},
             .apply = fuseRotaryEmbedding,
             .late = true});
}

}  // namespace onnxopt::attention
