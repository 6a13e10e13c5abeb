#include "passes/shapes/shape_operands.h"

#include <algorithm>
#include <limits>

#include "ir/ops/operands.h"
#include "ir/shape/reshape.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::shapes {
namespace {

bool isComputed(const Value* value) { return value != nullptr && !value->isConstant(); }

/// The node's own target, with 0 for each entry that is the input's dimension. Its -1, if it has
/// one, fails on exactly the runs on which it failed before.
std::optional<Ints> targetWithCopies(const Node& reshape) {
  const std::optional<Dims> entries = contentsOf(reshape.input(1));
  if (!entries) return std::nullopt;
  const bool zeroCopies = reshape.intAttribute("allowzero", 0) == 0;
  Ints target;
  for (const Dim entry : *entries) {
    if (entry.isConstant() && (zeroCopies || entry != 0)) {
      target.push_back(entry.offset());
    } else if (entry == dimensionOf(reshape.input(0), std::ssize(target))) {
      target.push_back(0);
    } else {
      return std::nullopt;
    }
  }
  return target;
}

// Reshape(x, Concat(batch, seq, 4, 8)) -> Reshape(x, [0, 0, 4, 8])
bool makeReshapeTargetConstant(Node& reshape, Rewriter& rewriter) {
  if (!isComputed(reshape.input(1)) || reshape.output()->shape() == nullptr) return false;
  std::optional<Ints> target =
      constantReshapeTarget(reshape.input(0)->shape(), *reshape.output()->shape());
  if (!target) target = targetWithCopies(reshape);
  if (!target) return false;
  rewriter.setInput(reshape, 1, rewriter.list(*target));
  rewriter.removeAttribute(reshape, "allowzero");
  return true;
}

// Reshape(x, computed) -> Unsqueeze, Squeeze or Flatten
//
// These need no target, so they serve where 0 and -1 cannot express the shape.
bool replaceComputedReshape(Node& reshape, Rewriter& rewriter) {
  Value* x = reshape.input(0);
  const Dims* output = reshape.output()->shape();
  if (!isComputed(reshape.input(1)) || x->shape() == nullptr || output == nullptr) return false;
  const std::optional<Reshaping> plan = planReshape(rewriter, *x->shape(), *output);
  if (!plan || (plan->nodeCount() > 0 && !isMovable(x->dtype()))) return false;
  rewriter.replaceNode(reshape, {plan->apply(rewriter, x)});
  return true;
}

// Expand(x: [batch, 1, seq], Concat(batch, 4, seq)) -> Expand(x, [1, 4, 1])
//
// Expand broadcasts both ways, so 1 keeps a dimension.
bool makeExpandTargetConstant(Node& expand, Rewriter& rewriter) {
  if (!isComputed(expand.input(1))) return false;
  std::optional<Dims> entries = contentsOf(expand.input(1));
  if (!entries) return false;
  for (int64_t fromEnd = 1; fromEnd <= std::ssize(*entries); ++fromEnd) {
    Dim& entry = (*entries)[entries->size() - fromEnd];
    const Dim own = dimensionOf(expand.input(0), -fromEnd);
    if (!entry.isConstant() && broadcast(own, entry) == own) entry = 1;
  }
  const std::optional<Ints> target = constantsOf(*entries);
  if (!target) return false;
  rewriter.setInput(expand, 1, rewriter.list(*target));
  return true;
}

/// A constant that selects the same position as `index` in a forward Slice over `dimension`.
std::optional<int64_t> constantIndex(Dim index, Dim dimension) {
  if (index.isConstant()) return index.offset();
  if (provablyLessEqual(dimension, index)) return std::numeric_limits<int64_t>::max();
  return index.isNonNegative() ? (index - dimension).constant() : std::nullopt;
}

// Slice(x: [n], starts = n - 1, ends = n) -> Slice(x, starts = -1, ends = INT64_MAX)
bool makeSliceBoundsConstant(Node& slice, Rewriter& rewriter) {
  if (!isComputed(slice.input(1)) && !isComputed(slice.input(2))) return false;
  const auto ranges = rangesOf(slice);
  if (!ranges) return false;
  bool changed = false;
  for (const auto& [operand, bound] :
       {std::pair(1, &SliceRange::start), std::pair(2, &SliceRange::end)}) {
    if (!isComputed(slice.input(operand)) || slice.input(operand)->dtype() != DType::Int64)
      continue;
    Ints indices;
    for (const SliceRange& range : *ranges) {
      const auto index = constantIndex(range.*bound, dimensionOf(slice.input(0), range.axis));
      if (index && range.step > 0) indices.push_back(*index);
    }
    if (indices.size() != ranges->size()) continue;
    rewriter.setInput(slice, operand, rewriter.list(indices));
    changed = true;
  }
  return changed;
}

}  // namespace

void addShapeOperandRules(RuleSet& rules) {
  /// It adds -1 only where no other dimension can be 0.
  rules.add({.name = "constant-reshape-target",
             .summary = "Write a computed Reshape target as a constant with 0 and -1",
             .roots = {Op::Reshape},
             .apply = makeReshapeTargetConstant});
  /// Where the target cannot be a constant.
  rules.add({.name = "replace-computed-reshape",
             .summary = "Use Unsqueeze, Squeeze or Flatten for a Reshape with a computed target",
             .roots = {Op::Reshape},
             .apply = replaceComputedReshape});
  rules.add({.name = "constant-expand-target",
             .summary = "Write a computed Expand target as a constant with 1",
             .roots = {Op::Expand},
             .apply = makeExpandTargetConstant});
  rules.add({.name = "constant-slice-bounds",
             .summary = "Count computed Slice bounds from the end",
             .roots = {Op::Slice},
             .apply = makeSliceBoundsConstant});
}

}  // namespace onnxopt::shapes
