#include "passes/padding/attention_masks.h"

#include <tuple>
#include <utility>

#include "ir/ops/operands.h"
#include "passes/padding/row_attention.h"

namespace onnxopt::padding {
namespace {

/// How many casts and reshapes may stand between the masking and the Softmax.
constexpr int kMostSteps = 4;

/// A node that masks scores, which are its operand `scores`, by its operand `mask`.
struct Masking {
  Node* node;
  size_t scores;
  size_t mask;
};

/// The Add or Where whose result goes to `softmax` and nowhere else.
std::optional<Masking> maskingBefore(const Node& softmax, const TokenLayouts& layouts) {
  const Value* value = softmax.input(0);
  for (int step = 0; step <= kMostSteps && value->hasOneUse(); ++step) {
    Node* node = value->producer();
    if (node == nullptr) break;
    const auto hasTokens = [&](size_t i) { return layouts.layoutOf(node->input(i)) != nullptr; };
    if (node->is(Op::Add) && hasTokens(0) != hasTokens(1)) {
      return hasTokens(0) ? Masking{node, 0, 1} : Masking{node, 1, 0};
    }
    if (node->is(Op::Where) && !hasTokens(0) && hasTokens(1) != hasTokens(2)) {
      return Masking{node, hasTokens(1) ? 1U : 2U, 0};
    }
    if (!node->is(Op::Cast) && !isReshaping(node->op())) break;
    value = node->input(0);
  }
  return std::nullopt;
}

/// Whether a mask for each query costs less than the scores do: heads or layers must share it.
bool isShared(const Value& mask, const Value& scores, const TokenLayout& layout) {
  const int64_t rank = std::ssize(*scores.shape());
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto holds = [&](const AxisPart& place) { return std::cmp_equal(place.axis, axis); };
    if (holds(layout.position) || (layout.batch && holds(*layout.batch))) continue;
    const bool repeats =
        rank - axis > std::ssize(*mask.shape()) || dimensionOf(&mask, axis - rank) == 1;
    if (repeats && dimensionOf(&scores, axis) != 1) return true;
  }
  return !mask.hasOneUse();
}

Value* liftedMask(Builder& builder, const Masking& masking, Value* isReal) {
  Value* mask = masking.node->input(masking.mask);
  if (masking.node->is(Op::Add)) {
    return builder.create(Op::Where, {isReal, mask, builder.scalar(mask->dtype(), 0)});
  }
  // The scores pass where the condition is true if they come first, and else where it is false.
  return masking.scores == 1 ? builder.create(Op::Or, {mask, builder.create(Op::Not, {isReal})})
                             : builder.create(Op::And, {mask, isReal});
}

}  // namespace

void unmaskPaddedQueries(Builder& builder, TokenIndex& index, const TokenLayouts& layouts) {
  using Key = std::tuple<const Value*, Op, size_t, size_t, size_t, size_t>;
  absl::flat_hash_map<Key, Value*> lifted;
  for (const Node& node : builder.graph().nodes()) {
    if (!node.is(Op::Softmax) || !isAttention(node, layouts)) continue;
    const std::optional<Masking> masking = maskingBefore(node, layouts);
    const Value* masked = masking ? masking->node->output() : nullptr;
    if (!layouts.hasOwnAxes(masked) || layouts.tokenAxesOf(masked)) continue;
    const Value& mask = *masking->node->input(masking->mask);
    const TokenLayout& layout = *layouts.layoutOf(masked);
    Value*& result = lifted[{&mask, masking->node->op(), masking->scores, *masked->rank(),
                             layout.position.axis, layout.batch.value_or(layout.position).axis}];
    if (result == nullptr) {
      if (!mask.type.isTensor() || !mask.rank() || !isShared(mask, *masked, layout)) continue;
      builder.setInsertionPoint(builder.graph(), masking->node);
      result = liftedMask(builder, *masking,
                          index.besidePadded(index.flags().computed, layout, *masked->rank()));
    }
    masking->node->setInput(masking->mask, result);
  }
}

}  // namespace onnxopt::padding
