#include "passes/attention/grouped_heads.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "ir/ops/axis_parts.h"
#include "ir/ops/operands.h"
#include "ir/shape/reshape.h"
#include "passes/attention/sizes.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::attention {
namespace {

constexpr size_t kHeadAxis = 1;
constexpr size_t kRowAxis = 2;
constexpr size_t kColumnAxis = 3;

Value* headsGatheredIn(const Node& gather) {
  constexpr int64_t kMostHeads = 1024;
  Value* source = gather.input(0);
  const TensorPtr& list = gather.input(1)->constant();
  const int64_t heads = dimensionOf(source, kHeadAxis).constant().value_or(0);
  if (axisOf(gather) != kHeadAxis || heads <= 0 || list == nullptr || list->rank() != 1 ||
      list->elementCount() > kMostHeads) {
    return nullptr;
  }
  const Ints indices = list->toInts().value_or(Ints());
  const int64_t group = std::ssize(indices) / heads;
  if (group < 2 || group * heads != std::ssize(indices)) return nullptr;
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] != i / group) return nullptr;
  }
  return source;
}

Value* headsExpandedIn(const Node& reshape) {
  const Node* expand = reshape.input(0)->producerIf(Op::Expand);
  const Node* unsqueeze = expand != nullptr ? expand->input(0)->producer() : nullptr;
  if (unsqueeze == nullptr || !isReshaping(unsqueeze->op()) || unsqueeze->input(0)->rank() != 4)
    return nullptr;
  Value* source = unsqueeze->input(0);
  const Dims& in = *source->shape();
  const Dim group = dimensionOf(expand->output(), 2);
  const auto has = [](const Node* node, const Dims& shape) {
    return node->output()->rank() && *node->output()->shape() == shape;
  };
  const bool repeats = in[1].isConstant() && in[1].isPositive() && group.isConstant() &&
                       group.isPositive() && has(unsqueeze, {in[0], in[1], 1, in[2], in[3]}) &&
                       has(expand, {in[0], in[1], group, in[2], in[3]}) &&
                       has(&reshape, {in[0], in[1] * group, in[2], in[3]});
  return repeats ? source : nullptr;
}

/// Whether `stacked` has the shape of `apart` with the rows of each group of heads end to end.
bool stacksGroupsOf(const Value* stacked, const Value* apart) {
  if (stacked->rank() != 4 || apart->rank() != 4) return false;
  const Dims& a = *apart->shape();
  const Dims& s = *stacked->shape();
  const Dim group = exactDiv(a[1], s[1]);
  return group.isConstant() && s[0] == a[0] && s[2] == group * a[2] && s[3] == a[3];
}

/// The operand that holds the heads of a node which treats each head alone, or null.
const Use* headOperandOf(const Node* node) {
  if (node == nullptr || node->outputCount() != 1 || isReshaping(node->op()) ||
      hasShapeOperand(node->op()) || flowOf(node->op()) == Flow::Quantization) {
    return nullptr;
  }
  const auto demand = demandOn(*node, kHeadAxis);
  if (!demand || demand->size() != 1 || demand->front().axis != kHeadAxis ||
      hasHeadCountAttribute(*node, kHeadAxis)) {
    return nullptr;
  }
  const Use& use = node->operands()[demand->front().operand];
  return use.value()->rank() == 4 ? &use : nullptr;
}

/// Reshapes `x` to `heads` heads, each with `group` times the rows of `like`.
Value* withHeads(Builder& builder, Value* x, int64_t heads, int64_t group, Value* like) {
  if (x->rank() == 4) {
    const Dims& from = *x->shape();
    const Dims to{from[0], heads, group * dimensionOf(like, kRowAxis), from[3]};
    if (const auto target = constantReshapeTarget(&from, to)) return builder.reshape(x, *target);
  }
  Value* rows = sizeOf(builder, like, kRowAxis);
  if (group != 1) rows = builder.create(Op::Mul, {rows, builder.list({group})});
  // A computed 0 copies a dimension that is 0 too. ONNX Runtime turns the only computed size of a
  // target into -1, which fails if there is no batch or no column, so that size is computed too.
  Value* batch = sizeOf(builder, dimensionOf(x, 0) == dimensionOf(like, 0) ? like : x, 0);
  const Dim width = dimensionOf(x, -1);
  const bool readsWidth = dimensionOf(x, 0).isConstant() && !width.isPositive() &&
                          !provablyLessEqual(dimensionOf(like, kRowAxis), width);
  Value* columns = readsWidth ? sizeOf(builder, x, kColumnAxis) : builder.list({0});
  const Values parts{batch, builder.list({heads}), rows, columns};
  return builder.create(Op::Reshape, {x, builder.concat(parts, 0)});
}

// MatMul(a, RepeatHeads(b)) -> Reshape(MatMul(Reshape(a), b))
//
// The heads of `a` that share a head of `b` lie next to each other, so their rows form one matrix.
// The repeat may be a few nodes away, as the keys are transposed and scaled after it.
bool groupQueryHeads(Node& product, Rewriter& rewriter) {
  constexpr size_t kMostSteps = 4;
  Value* left = product.input(0);
  const Value* right = product.input(1);
  if (left->rank() != 4 || right->rank() != 4 || isInQuantizedGroup(product)) return false;
  absl::InlinedVector<const Use*, kMostSteps> steps;
  Value* shared = nullptr;
  for (const Value* value = right; (shared = headsRepeatedIn(value)) == nullptr;) {
    const Use* step = steps.size() < kMostSteps ? headOperandOf(soleProducer(value)) : nullptr;
    if (step == nullptr) return false;
    steps.push_back(step);
    value = step->value();
  }
  if (dimensionOf(left, kHeadAxis) != dimensionOf(right, kHeadAxis)) return false;

  const int64_t heads = dimensionOf(left, kHeadAxis).offset();
  const int64_t sharedHeads = dimensionOf(shared, kHeadAxis).offset();
  for (const Use* step : std::views::reverse(steps)) {
    Values inputs = step->user().inputs();
    inputs[step->index()] = shared;
    shared = rewriter.createLike(step->user(), inputs).output();
  }
  Value* stacked = withHeads(rewriter, left, sharedHeads, heads / sharedHeads, left);
  Value* result = rewriter.createLike(product, {stacked, shared}).output();
  rewriter.replaceNode(product, {withHeads(rewriter, result, heads, 1, left)});
  return true;
}

}  // namespace

Value* headsRepeatedIn(const Value* value) {
  const Node* node = value->producer();
  if (node == nullptr || value->rank() != 4) return nullptr;
  if (node->is(Op::Gather)) return headsGatheredIn(*node);
  return node->is(Op::Reshape) ? headsExpandedIn(*node) : nullptr;
}

std::optional<HeadProduct> headProductOf(const Value* result) {
  const Node* last = result->producer();
  if (last == nullptr) return std::nullopt;
  if (last->is(Op::MatMul)) {
    if (isInQuantizedGroup(*last)) return std::nullopt;
    return HeadProduct{last->input(0), last->input(1)};
  }
  const Node* product = last->is(Op::Reshape) ? soleProducer(last->input(0), Op::MatMul) : nullptr;
  const Node* first = product != nullptr ? soleProducer(product->input(0), Op::Reshape) : nullptr;
  if (first == nullptr || !stacksGroupsOf(first->output(), first->input(0)) ||
      !stacksGroupsOf(product->output(), result) || product->input(1)->rank() != 4 ||
      dimensionOf(first->input(0), kHeadAxis) != dimensionOf(result, kHeadAxis) ||
      dimensionOf(first->output(), kHeadAxis) != dimensionOf(product->input(1), kHeadAxis)) {
    return std::nullopt;
  }
  return HeadProduct{first->input(0), product->input(1)};
}

void addGroupedHeadRules(RuleSet& rules) {
  /// Grouped-query attention then no longer copies its KV cache for each head. Any opset.
  rules.add({.name = "group-query-heads",
             .summary = "Stack the queries that share a head instead of repeating keys and values",
             .roots = {Op::MatMul},
             .apply = groupQueryHeads,
             .late = true});
}

}  // namespace onnxopt::attention
