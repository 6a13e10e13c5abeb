#include "passes/simplify/reductions.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

bool keepsDims(const Node& reduction) { return reduction.intAttribute("keepdims", 1) != 0; }

/// The axes below `rank` that are not among the sorted `axes`.
Ints otherAxes(const Ints& axes, size_t rank) {
  Ints others;
  for (int64_t axis = 0; axis < static_cast<int64_t>(rank); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) others.push_back(axis);
  }
  return others;
}

Dims reducedShape(Dims shape, const Ints& axes, bool keepDims) {
  if (!keepDims) return permuted(shape, otherAxes(axes, shape.size()));
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

// ReduceSum(x: [n, 1], axes = [1]) -> x, or Squeeze(x)
//
// The sum, mean, product, minimum or maximum of one element is that element.
bool dropUnitReduction(Node& reduction, Rewriter& rewriter) {
  Value* x = reduction.input(0);
  const auto axes = axesOf(reduction);
  const auto isUnit = [&](int64_t axis) { return dimensionOf(x, axis) == 1; };
  if (!axes || !std::ranges::all_of(*axes, isUnit)) return false;
  if (!keepsDims(reduction) && !rewriter.has(Op::Squeeze)) return false;
  rewriter.replaceNode(reduction, {keepsDims(reduction) ? x : rewriter.squeeze(x, *axes)});
  return true;
}

/// The axes that `node` reduces, if it is an operator with the attribute keepdims.
std::optional<Ints> reducedAxesOf(const Node& node) {
  if (isReduction(node.op())) return axesOf(node);
  const auto axis = node.is(Op::ArgMax) || node.is(Op::ArgMin) ? axisOf(node) : std::nullopt;
  return axis ? std::optional(Ints{static_cast<int64_t>(*axis)}) : std::nullopt;
}

// Unsqueeze(ReduceSum<keepdims = 0>(x)) -> ReduceSum<keepdims = 1>(x), and the reverse
bool toggleKeepDims(Node& reshape, Rewriter& rewriter) {
  const Node* reduction = soleProducer(reshape.input(0));
  const auto axes = reduction != nullptr ? reducedAxesOf(*reduction) : std::nullopt;
  if (!axes) return false;
  const bool keepDims = !keepsDims(*reduction);
  if (reshape.output()->type.shape !=
      reducedShape(*reduction->input(0)->shape(), *axes, keepDims)) {
    return false;
  }
  const Node& toggled = rewriter.createLike(*reduction, reduction->inputs(),
                                            {{"keepdims", static_cast<int64_t>(keepDims)}});
  rewriter.replaceNode(reshape, {toggled.output()});
  return true;
}

// Flatten(GlobalAveragePool(x)) -> ReduceMean<keepdims = 0>(x)
bool reduceFlattenedPool(Node& reshape, Rewriter& rewriter) {
  const Node* pool = soleProducer(reshape.input(0));
  if (pool == nullptr || !pool->is(Op::GlobalAveragePool) || isInQuantizedGroup(*pool))
    return false;
  Value* x = pool->input(0);
  if (x->rank().value_or(0) < 3 || !rewriter.has(Op::ReduceMean)) return false;
  const Ints axes = otherAxes({0, 1}, *x->rank());
  if (reshape.output()->type.shape != reducedShape(*x->shape(), axes, false)) return false;
  rewriter.replaceNode(reshape, {rewriter.reduce(Op::ReduceMean, x, axes, false)});
  return true;
}

// ReduceMean<keepdims = 0>(Transpose(x), axes) -> ReduceMean<keepdims = 0>(x, the same axes of x)
//
// The Transpose must leave the remaining axes in their order.
bool reduceBeforeTranspose(Node& reduction, Rewriter& rewriter) {
  const Node* transpose = soleProducer(reduction.input(0));
  if (transpose == nullptr || !transpose->is(Op::Transpose)) return false;
  if (keepsDims(reduction) || dependsOnOrder(reduction)) return false;
  const auto permutation = permutationOf(*transpose);
  const auto axes = axesOf(reduction);
  if (!permutation || !axes || axes->empty() ||
      !std::ranges::is_sorted(permuted(*permutation, otherAxes(*axes, permutation->size())))) {
    return false;
  }
  Ints sourceAxes = permuted(*permutation, *axes);
  std::ranges::sort(sourceAxes);
  rewriter.replaceNode(reduction,
                       {rewriter.reduce(reduction.op(), transpose->input(0), sourceAxes, false)});
  return true;
}

// ReduceSum(ReduceSum(x, a), b) -> ReduceSum(x, a and b)
//
// The order of reducing is the runtime's choice anyway. ReduceMean is not among these operators:
// the whole sum may overflow where the sum of the means does not.
bool mergeReductions(Node& outer, Rewriter& rewriter) {
  const Node* inner = soleProducer(outer.input(0));
  if (inner == nullptr || !inner->is(outer.op()) || keepsDims(*inner) != keepsDims(outer)) {
    return false;
  }
  auto axes = axesOf(*inner);
  auto further = axesOf(outer);
  if (!axes || !further || axes->empty() || dependsOnOrder(outer)) return false;
  if (!keepsDims(outer)) further = permuted(otherAxes(*axes, *inner->input(0)->rank()), *further);
  Ints both;
  std::ranges::set_union(*axes, *further, std::back_inserter(both));
  rewriter.replaceNode(outer,
                       {rewriter.reduce(outer.op(), inner->input(0), both, keepsDims(outer))});
  return true;
}

}  // namespace

void addReductionRules(RuleSet& rules) {
  /// Sum, mean, product, minimum or maximum over axes of size 1.
  rules.add({.name = "drop-unit-reduction",
             .summary = "Remove a reduction over axes of size 1",
             .roots = {Op::ReduceMax, Op::ReduceMean, Op::ReduceMin, Op::ReduceProd, Op::ReduceSum},
             .apply = dropUnitReduction});
  /// ArgMax and ArgMin too. The other value of `keepdims` gives that shape.
  rules.add({.name = "toggle-keepdims",
             .summary = "Let a reduction keep or remove its axes instead of a reshape",
             .roots = opsWhere(isReshaping),
             .apply = toggleKeepDims});
  rules.add({.name = "reduce-flattened-pool",
             .summary = "Use ReduceMean for a GlobalAveragePool that is then flattened",
             .roots = opsWhere(isReshaping),
             .apply = reduceFlattenedPool,
             .late = true});
  /// `keepdims = 0`, and the other axes keep their order. Minima and maxima only of integers.
  rules.add({.name = "reduce-before-transpose",
             .summary = "Reduce other axes instead of transposing first",
             .roots = opsWhere(isReduction),
             .apply = reduceBeforeTranspose});
  /// The same `keepdims`. Minima and maxima only of integers.
  rules.add({.name = "merge-reductions",
             .summary = "Join two sums, minima or maxima",
             .roots = {Op::ReduceMax, Op::ReduceMin, Op::ReduceSum},
             .apply = mergeReductions});
}

}  // namespace onnxopt::simplify
