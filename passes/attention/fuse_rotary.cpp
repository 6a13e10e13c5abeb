#include "passes/attention/fuse_rotary.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "ir/ops/operands.h"
#include "passes/attention/rotary_tables.h"
#include "passes/attention/sizes.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::attention {
namespace {

constexpr std::array kRotationEnds = {Op::Add, Op::Concat, Op::Reshape};

/// Turns each pair of elements of the last axis of `x`.
struct Rotation {
  Value* x;
  Value* cos;
  Value* sin;
  Pairing pairing = Pairing::Halves;
  /// Whether the tables give each angle twice.
  bool isDoubled = true;
};

/// The tensor of whose pairs `part` holds element `index`, or null.
Value* wholeOf(const Value* part, size_t index, Pairing pairing) {
  const Node* node = part->producer();
  if (node == nullptr || node->input(0) == nullptr) return nullptr;
  Value* whole = node->input(0);
  const int64_t half = halfWidthOf(whole);
  if (half == 0 || dimensionOf(part, -1) != half) return nullptr;
  const bool isHalved = pairing == Pairing::Halves;
  if (node->is(Op::Split))
    return isHalved && node->outputCount() == 2 && part->index() == index ? whole : nullptr;
  const auto ranges = node->is(Op::Slice) ? rangesOf(*node) : std::nullopt;
  const int64_t first = static_cast<int64_t>(index) * (isHalved ? half : 1);
  const bool isPart = ranges && ranges->size() == 1 && ranges->front().step == (isHalved ? 1 : 2) &&
                      extentOf(ranges->front(), 2 * half).first == first;
  return isPart ? whole : nullptr;
}

Value* wholeOfBoth(const Value* first, const Value* second, Pairing pairing) {
  Value* whole = wholeOf(first, 0, pairing);
  return whole == wholeOf(second, 1, pairing) ? whole : nullptr;
}

/// The first and the second elements of the pairs of a tensor.
struct Pairs {
  const Value* first;
  const Value* second;
  Pairing pairing;
};

/// What `value` is, with a last axis of size 1 added. Or null.
const Value* withoutUnitAxis(const Value* value) {
  const Node* node = value->producer();
  const bool adds =
      node != nullptr && isReshaping(node->op()) && dimensionOf(value, -1) == 1 &&
      value->rank() == 5 && node->input(0)->rank() == 4 &&
      std::ranges::equal(*node->input(0)->shape(), std::span(*value->shape()).first(4));
  return adds ? node->input(0) : nullptr;
}

/// Matches a Concat of two halves, and one that stacks two tensors and is then flattened.
std::optional<Pairs> pairsJoinedBy(const Node* node) {
  const bool isFlattened = node != nullptr && node->is(Op::Reshape);
  const Node* concat = isFlattened ? soleProducer(node->input(0)) : node;
  if (concat == nullptr || !concat->is(Op::Concat) || concat->inputCount() != 2 ||
      !worksOnLastAxis(*concat))
    return std::nullopt;
  if (!isFlattened) return Pairs{concat->input(0), concat->input(1), Pairing::Halves};
  const Pairs pairs{withoutUnitAxis(concat->input(0)), withoutUnitAxis(concat->input(1)),
                    Pairing::Neighbours};
  return pairs.first != nullptr && pairs.second != nullptr ? std::optional(pairs) : std::nullopt;
}

/// What `product` multiplies `factor` by, or null.
Value* cofactorIn(const Value* product, const Value* factor) {
  const Node* mul = soleProducer(product, Op::Mul);
  const bool reads = mul != nullptr && (mul->input(0) == factor || mul->input(1) == factor);
  return reads ? otherOperand(*mul, factor) : nullptr;
}

/// The table of which `table` is a copy with its first half negated, or null. See
/// share-rotary-sign.
Value* unsignedTableOf(const Value* table) {
  const Node* mul = table->producerIf(Op::Mul);
  const TensorPtr signs = mul != nullptr ? mul->input(1)->constant() : nullptr;
  const int64_t half = halfWidthOf(table);
  if (signs == nullptr || signs->dims() != Ints{2 * half}) return nullptr;
  std::vector<double> expected(2 * half, 1);
  std::fill_n(expected.begin(), half, -1);
  return signs->toDoubles() == expected ? mul->input(0) : nullptr;
}

/// x * cos + Pairs(-second, first) * sin
std::optional<Rotation> rotationEndingIn(const Value* kept, const Value* turned) {
  const Node* mul = soleProducer(turned, Op::Mul);
  for (size_t side = 0; side < 2 && mul != nullptr; ++side) {
    const std::optional<Pairs> swapped = pairsJoinedBy(soleProducer(mul->input(side)));
    if (!swapped) continue;
    const Node* neg = swapped->first->producerIf(Op::Neg);
    if (neg == nullptr && swapped->pairing != Pairing::Halves) continue;
    Value* x = wholeOfBoth(swapped->second, neg != nullptr ? neg->input(0) : swapped->first,
                           swapped->pairing);
    Value* cos = x != nullptr && sameShape(x, mul->input(side)) ? cofactorIn(kept, x) : nullptr;
    Value* sin = neg != nullptr ? mul->input(1 - side) : unsignedTableOf(mul->input(1 - side));
    if (cos != nullptr && sin != nullptr) return Rotation{x, cos, sin, swapped->pairing};
  }
  return std::nullopt;
}

/// Pairs(first * cos - second * sin, first * sin + second * cos)
std::optional<Rotation> rotationByParts(const Pairs& pairs) {
  const Node* sub = soleProducer(pairs.first, Op::Sub);
  const Node* add = soleProducer(pairs.second, Op::Add);
  if (sub == nullptr || add == nullptr) return std::nullopt;
  const Node* firstCos = soleProducer(sub->input(0), Op::Mul);
  const Node* secondSin = soleProducer(sub->input(1), Op::Mul);
  if (firstCos == nullptr || secondSin == nullptr) return std::nullopt;
  for (const Value* first : firstCos->inputs()) {
    for (const Value* second : secondSin->inputs()) {
      const Rotation rotation{wholeOfBoth(first, second, pairs.pairing),
                              otherOperand(*firstCos, first), otherOperand(*secondSin, second),
                              pairs.pairing, false};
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
  if (const auto pairs = pairsJoinedBy(&last)) rotation = rotationByParts(*pairs);
  for (size_t side = 0; side < 2 && last.is(Op::Add) && !rotation; ++side)
    rotation = rotationEndingIn(last.input(side), last.input(1 - side));
  if (!rotation || !sameShape(rotation->x, result) ||
      !hasKernel(Op::RotaryEmbedding, result->dtype(), firstOpset(Op::RotaryEmbedding))) {
    return std::nullopt;
  }
  const int64_t width = halfWidthOf(result) * (rotation->isDoubled ? 2 : 1);
  const auto fits = [&](const Value* table) {
    return dimensionOf(table, -1) == width && table->rank() <= 4 &&
           (!rotation->isDoubled || hasEqualPairs(table, rotation->pairing));
  };
  return fits(rotation->cos) && fits(rotation->sin) && headAxisOf(*rotation) ? rotation
                                                                             : std::nullopt;
}

/// `table` as the operator takes it: [batch, positions, half], with no broadcasting.
Value* buildTable(Builder& builder, Value* table, const Rotation& rotation, size_t headAxis) {
  Dims shape = paddedShapeOf(table);
  const size_t rank = *table->rank();
  if (rotation.isDoubled) table = buildFirstOfPairs(builder, table, rotation.pairing);
  if (rank + headAxis >= 4)
    table = builder.squeeze(table, {static_cast<int64_t>(rank + headAxis - 4)});
  const size_t positionAxis = 3 - headAxis;
  const bool hasBatch = shape[0] == dimensionOf(rotation.x, 0);
  const bool hasPositions = shape[positionAxis] == dimensionOf(rotation.x, positionAxis);
  if (hasBatch && hasPositions && rank == 4) return table;
  Value* one = builder.list({1});
  Value* batch = hasBatch ? one : sizeOf(builder, rotation.x, 0);
  Value* positions = hasPositions ? one : sizeOf(builder, rotation.x, positionAxis);
  return builder.create(Op::Expand, {table, builder.concat({batch, positions, one}, 0)});
}

// x * cos + Pairs(-second, first) * sin -> RotaryEmbedding(x, half of cos, half of sin)
//
// This is the operator's definition, provided that both elements of a pair turn by one angle.
bool fuseRotaryEmbedding(Node& last, Rewriter& rewriter) {
  if (!rewriter.has(Op::RotaryEmbedding)) return false;
  const std::optional<Rotation> rotation = rotationOf(last);
  if (!rotation || !rewriter.has(Op::Expand)) return false;
  const size_t headAxis = *headAxisOf(*rotation);
  Value* cos = buildTable(rewriter, rotation->cos, *rotation, headAxis);
  Value* sin = buildTable(rewriter, rotation->sin, *rotation, headAxis);
  Attributes attributes;
  if (rotation->pairing == Pairing::Neighbours) attributes.push_back({"interleaved", int64_t{1}});
  if (headAxis == 1) {
    rewriter.replaceNode(
        last, {rewriter.create(Op::RotaryEmbedding, {rotation->x, cos, sin}, attributes)});
    return true;
  }
  // With the positions first, the operator takes the heads side by side.
  const int64_t heads = dimensionOf(rotation->x, 2).offset();
  const int64_t width = dimensionOf(rotation->x, 3).offset();
  Value* flat = rewriter.reshape(rotation->x, {0, 0, heads * width});
  attributes.push_back({"num_heads", heads});
  Value* turned = rewriter.create(Op::RotaryEmbedding, {flat, cos, sin}, attributes);
  rewriter.replaceNode(last, {rewriter.reshape(turned, {0, 0, heads, width})});
  return true;
}

}  // namespace

void addRotaryFusionRules(RuleSet& rules) {
  /// From opset 23. The rotation may pair the two halves of a head, or neighbouring elements.
  rules.add({.name = "fuse-rotary-embedding",
             .summary = "Recognize RotaryEmbedding",
             .roots = {kRotationEnds.begin(), kRotationEnds.end()},
             .apply = fuseRotaryEmbedding,
             .late = true});
}

}  // namespace onnxopt::attention
