#include "passes/simplify/slices.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/framework/slicing.h"

namespace onnxopt::simplify {
namespace {

constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();

/// The ranges of a Slice that has constant bounds and steps forwards.
std::optional<std::vector<SliceRange>> constantRangesOf(const Node& slice) {
  auto ranges = rangesOf(slice);
  const auto isPlain = [](const SliceRange& range) {
    return range.start.isConstant() && range.end.isConstant() && range.step > 0;
  };
  return ranges && std::ranges::all_of(*ranges, isPlain) ? ranges : std::nullopt;
}

/// Where `outer` of `inner` ends, whatever the size of the axis. Neither starts from the end.
Dim endOfBoth(const SliceRange& inner, const SliceRange& outer) {
  if (outer.end == kToTheEnd) return inner.end;
  if (outer.end.isNonNegative()) {
    return inner.end.isNonNegative() ? min(inner.end, inner.start + (outer.end * inner.step))
                                     : Dim();
  }
  if (inner.step != 1) return {};
  if (inner.end == kToTheEnd) return outer.end;
  return inner.end.isNonNegative() ? Dim() : inner.end + outer.end;
}

/// The range that selects `outer` of `inner` along an axis of `size`.
std::optional<SliceRange> compose(SliceRange inner, SliceRange outer, Dim size) {
  if (size.isConstant()) {
    for (SliceRange* range : {&inner, &outer}) {
      const SliceExtent extent = extentOf(*range, size);
      range->start = extent.first;
      range->end = extent.first + (extent.count * range->step);
      size = extent.count;
    }
  }
  if (!inner.start.isNonNegative() || !outer.start.isNonNegative()) return std::nullopt;
  const Dim start = inner.start + (outer.start * inner.step);
  const Dim end = endOfBoth(inner, outer);
  const Dim step = Dim(inner.step) * outer.step;
  if (!start.isConstant() || !end.isConstant() || !step.isConstant()) return std::nullopt;
  return SliceRange{inner.axis, start, end, step.offset()};
}

// Slice(Slice(x)) -> Slice(x)
//
// Ranges on different axes are independent. On one axis they compose if its size is known, or if
// the result does not depend on it.
bool mergeSlices(Node& outer, Rewriter& rewriter) {
  const Node* inner = soleProducer(outer.input(0));
  if (inner == nullptr || !inner->is(Op::Slice)) return false;
  auto ranges = constantRangesOf(*inner);
  const auto further = constantRangesOf(outer);
  if (!ranges || !further) return false;
  for (const SliceRange& range : *further) {
    const auto earlier = std::ranges::find(*ranges, range.axis, &SliceRange::axis);
    if (earlier == ranges->end()) {
      ranges->push_back(range);
    } else if (auto both = compose(*earlier, range, dimensionOf(inner->input(0), range.axis))) {
      *earlier = *both;
    } else {
      return false;
    }
  }
  rewriter.replaceNode(outer, {sliceByRanges(rewriter, inner->input(0), *ranges)});
  return true;
}

/// A value that is the indices `begin` up to `end` along one axis of `whole`, and is not empty.
struct Part {
  Value* value;
  Value* whole;
  size_t axis;
  int64_t begin;
  int64_t end;
};

/// The axis and the first index of a value that is a stretch of its producer's input.
std::optional<std::pair<size_t, Dim>> offsetOf(const Value& value) {
  const Node& node = *value.producer();
  if (node.is(Op::Slice)) {
    const auto ranges = constantRangesOf(node);
    if (!ranges || ranges->size() != 1 || ranges->front().step != 1) return std::nullopt;
    const SliceRange& range = ranges->front();
    return std::pair(range.axis, extentOf(range, dimensionOf(node.input(0), range.axis)).first);
  }
  const auto axis = axisOf(node);
  if (axis && node.is(Op::Gather) && node.input(1)->rank() == 1) {
    const std::optional<Dims> indices = contentsOf(node.input(1));
    const auto breaksRun = [](Dim index, Dim next) { return next != index + 1; };
    const bool isRun = indices && !indices->empty() && indices->front().isNonNegative() &&
                       std::ranges::adjacent_find(*indices, breaksRun) == indices->end();
    return isRun ? std::optional(std::pair(*axis, indices->front())) : std::nullopt;
  }
  if (!axis || !node.is(Op::Split) || value.index() > kMostSiblings) return std::nullopt;
  Dim offset = 0;
  for (const Value* earlier : node.outputs().first(value.index())) {
    offset = offset + dimensionOf(earlier, *axis);
  }
  return std::pair(*axis, offset);
}

std::optional<Part> asPart(Value* value) {
  const auto offset =
      value != nullptr && value->producer() != nullptr ? offsetOf(*value) : std::nullopt;
  if (!offset) return std::nullopt;
  const auto [axis, begin] = *offset;
  const Dim size = dimensionOf(value, axis);
  const Dim end = begin + size;
  if (!begin.isConstant() || !end.isConstant() || !size.isPositive()) return std::nullopt;
  return Part{value, value->producer()->input(0), axis, begin.offset(), end.offset()};
}

/// The parts of the same tensor that follow `first` without a gap, and `first` itself.
std::vector<Part> partsFrom(const Part& first) {
  std::vector<Part> siblings;
  for (const Use& use : first.whole->uses()) {
    const Node& reader = use.user();
    if (use.index() != 0 || !(reader.is(Op::Slice) || reader.is(Op::Gather)) ||
        &reader.graph() != first.value->graph() || isInQuantizedGroup(reader)) {
      continue;
    }
    const auto part = asPart(reader.output());
    if (part && part->axis == first.axis) siblings.push_back(*part);
  }
  std::vector<Part> parts{first};
  for (;;) {
    const auto next = std::ranges::find(siblings, parts.back().end, &Part::begin);
    if (next == siblings.end()) return parts;
    parts.push_back(*next);
  }
}

// Slice(x, 0:4), Slice(x, 4:8) -> Split(x, [4, 4])
//
// The parts must cover the axis, so that the Split copies nothing extra. Shapes are left to
// simplify-shapes, which has its own way to take a part of one.
bool splitSiblings(Node& node, Rewriter& rewriter) {
  Value* whole = node.input(0);
  if (whole->hasOneUse() || whole->useCount() > kMostSiblings || whole->contents != nullptr ||
      !isMovable(whole->dtype()) || !rewriter.has(Op::Split)) {
    return false;
  }
  const auto first = asPart(node.output());
  if (!first || first->begin != 0) return false;
  const std::vector<Part> parts = partsFrom(*first);
  if (parts.size() < 2 || dimensionOf(whole, first->axis) != parts.back().end) return false;
  Ints sizes;
  for (const Part& part : parts) sizes.push_back(part.end - part.begin);
  const Node& split = rewriter.split(whole, first->axis, sizes);
  for (size_t i = 0; i < parts.size(); ++i) rewriter.replace(parts[i].value, split.output(i));
  return true;
}

Value* operandAt(const Node& concat, const Part& part) {
  Dim offset = 0;
  for (const Use& use : concat.operands()) {
    const Dim end = offset + dimensionOf(use.value(), part.axis);
    if (offset == part.begin && end == part.end) return use.value();
    offset = end;
  }
  return nullptr;
}

// Slice(Concat(a, b), the place of b) -> b, and likewise for Split and Gather
bool pickFromConcat(Node& node, Rewriter& rewriter) {
  const Node* concat = node.input(0)->producerIf(Op::Concat);
  if (concat == nullptr || std::max(concat->inputCount(), node.outputCount()) > kMostSiblings) {
    return false;
  }
  bool picked = false;
  for (Value* output : node.outputs()) {
    const auto part = asPart(output);
    if (!part || output->isUnused() || part->axis != axisOf(*concat)) continue;
    if (Value* operand = operandAt(*concat, *part)) {
      rewriter.replace(output, operand);
      picked = true;
    }
  }
  return picked;
}

/// How many of the first `operands` are together the tensor that the very first was cut from.
size_t countPartsOfWhole(std::span<Value* const> operands, size_t axis) {
  const Node* split = operands[0]->producerIf(Op::Split);
  if (split != nullptr && split->outputCount() <= operands.size() && axisOf(*split) == axis &&
      std::ranges::equal(split->outputs(), operands.first(split->outputCount()))) {
    return split->outputCount();
  }
  int64_t reached = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto part = asPart(operands[i]);
    if (!part || part->axis != axis || part->begin != reached ||
        part->whole != operands[0]->producer()->input(0)) {
      break;
    }
    reached = part->end;
    if (dimensionOf(part->whole, axis) == reached) return i + 1;
  }
  return 0;
}

// Concat(all parts of x, in order) -> x
bool rejoinParts(Node& concat, Rewriter& rewriter) {
  const auto axis = axisOf(concat);
  if (!axis) return false;
  const Values operands = concat.inputs();
  Values rejoined;
  bool found = false;
  for (size_t i = 0; i < operands.size();) {
    const size_t count = countPartsOfWhole(std::span(operands).subspan(i), *axis);
    rejoined.push_back(count > 0 ? operands[i]->producer()->input(0) : operands[i]);
    found |= count > 0;
    i += std::max<size_t>(count, 1);
  }
  if (found) rewriter.setInputs(concat, rejoined);
  return found;
}

// Concat(a, empty, b) -> Concat(a, b)
bool dropEmptyParts(Node& concat, Rewriter& rewriter) {
  const int64_t axis = givenAxis(concat);
  Values kept;
  for (const Use& use : concat.operands()) {
    if (dimensionOf(use.value(), axis) != 0) kept.push_back(use.value());
  }
  if (kept.empty() || kept.size() == concat.inputCount()) return false;
  rewriter.setInputs(concat, kept);
  return true;
}

/// The Concat that makes `value` for `outer` alone, along the same axis.
const Node* nestedConcat(const Value* value, const Node& outer) {
  const Node* inner = soleProducer(value);
  if (inner == nullptr || !inner->is(Op::Concat) || !outer.is(Op::Concat)) return nullptr;
  const int64_t innerAxis = givenAxis(*inner);
  const int64_t outerAxis = givenAxis(outer);
  const auto rank = value->rank();
  const bool alongOneAxis = innerAxis == outerAxis || (rank && normalizeAxis(innerAxis, *rank) ==
                                                                   normalizeAxis(outerAxis, *rank));
  return alongOneAxis ? inner : nullptr;
}

// Concat(Concat(a, b), c) -> Concat(a, b, c)
//
// A whole tree is flattened from its top. Merging level by level would be quadratic.
bool flattenConcats(Node& top, Rewriter& rewriter) {
  if (isBarrier(top)) return false;
  const Node* reader = top.output()->soleUser();
  if (reader != nullptr && nestedConcat(top.output(), *reader) != nullptr) return false;
  Values parts;
  bool nested = false;
  for (Values pending{top.output()}; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    const Node* concat = value == top.output() ? &top : nestedConcat(value, top);
    if (concat == nullptr) {
      parts.push_back(value);
      continue;
    }
    nested |= concat != &top;
    for (size_t i = concat->inputCount(); i-- > 0;) pending.push_back(concat->input(i));
  }
  if (nested) rewriter.setInputs(top, parts);
  return nested;
}

// Concat<axis = k>(Unsqueeze(a, k), Unsqueeze(b, k)) -> Reshape(Concat<axis = k>(a, b))
//
// Stacking and joining along the next axis put the elements in the same order.
bool stackByConcat(Node& concat, Rewriter& rewriter) {
  const auto axis = axisOf(concat);
  if (!axis || concat.inputCount() < 2 || concat.output()->shape() == nullptr) return false;
  Dims shape = *concat.input(0)->shape();
  if (*axis + 1 == shape.size() || shape[*axis] != 1) return false;
  shape.erase(shape.begin() + *axis);
  Values parts;
  for (const Use& use : concat.operands()) {
    const Node* reshape = soleProducer(use.value());
    if (reshape == nullptr || !isReshaping(reshape->op()) ||
        reshape->input(0)->type.shape != shape || !sameShape(use.value(), concat.input(0))) {
      return false;
    }
    parts.push_back(reshape->input(0));
  }
  shape[*axis] = shape[*axis] * std::ssize(parts);
  const auto reshaping = planReshape(rewriter, shape, *concat.output()->shape());
  if (!reshaping || !isMovable(concat.output()->dtype())) return false;
  const Node& joined = rewriter.createLike(concat, parts, {{"axis", static_cast<int64_t>(*axis)}});
  rewriter.replaceNode(concat, {reshaping->apply(rewriter, joined.output())});
  return true;
}

// Concat(x[0:4], x[2:6], x[4:8]) -> Gather(x, [0, 1, 2, 3, 2, 3, 4, 5, 4, 5, 6, 7])
//
// Gather copies index by index, so windows that are long runs of single elements stay Slices.
bool gatherWindows(Node& concat, Rewriter& rewriter) {
  constexpr int64_t kLongRun = 8;
  const auto axis = axisOf(concat);
  const auto first = axis && concat.inputCount() > 2 ? asPart(concat.input(0)) : std::nullopt;
  const auto count = first ? dimensionOf(concat.output(), *axis).constant() : std::nullopt;
  if (!count || !provablyLessEqual(dimensionOf(first->whole, *axis) + 1, *count) ||
      std::cmp_greater(*count, rewriter.foldLimit() / sizeof(int64_t))) {
    return false;
  }
  const Dim block = product(std::span(*first->whole->shape()).subspan(*axis + 1));
  Ints indices;
  for (const Use& use : concat.operands()) {
    const auto part = soleProducer(use.value()) != nullptr ? asPart(use.value()) : std::nullopt;
    if (!part || part->whole != first->whole || part->axis != axis ||
        (part->end - part->begin > kLongRun && block.upperBound() < kLongRun)) {
      return false;
    }
    for (int64_t index = part->begin; index < part->end; ++index) indices.push_back(index);
  }
  if (!rewriter.has(Op::Gather) || !isMovable(first->whole->dtype()) ||
      first->whole->contents != nullptr || (axis == 1 && risksFault("channel-gather", concat))) {
    return false;
  }
  rewriter.replaceNode(concat, {rewriter.create(Op::Gather, {first->whole, rewriter.list(indices)},
                                                {{"axis", static_cast<int64_t>(*axis)}})});
  return true;
}

}  // namespace

void addSliceRules(RuleSet& rules) {
  /// Constant bounds and forward steps. On one axis, the result must not depend on a dynamic size.
  rules.add({.name = "merge-slices",
             .summary = "Join two Slices with constant bounds",
             .roots = {Op::Slice},
             .apply = mergeSlices});
  /// Static sizes.
  rules.add({.name = "pick-from-concat",
             .summary = "Read an operand of a Concat instead of cutting it out again",
             .roots = {Op::Gather, Op::Slice, Op::Split},
             .apply = pickFromConcat});
  /// They cover a static axis exactly. At most 64 readers.
  rules.add({.name = "split-siblings",
             .summary = "Use one Split for Slices or Gathers that share out an axis",
             .roots = {Op::Gather, Op::Slice},
             .apply = splitSiblings,
             .late = true});
  /// Their size along its axis is 0.
  rules.add({.name = "drop-empty-parts",
             .summary = "Remove the empty operands of a Concat",
             .roots = {Op::Concat},
             .apply = dropEmptyParts});
  /// In order, along the same axis.
  rules.add({.name = "rejoin-parts",
             .summary = "Read a tensor instead of concatenating all its parts",
             .roots = {Op::Concat},
             .apply = rejoinParts});
  /// One axis, and nothing else reads the inner ones.
  rules.add({.name = "flatten-concats",
             .summary = "Join nested Concats along one axis",
             .roots = {Op::Concat},
             .apply = flattenConcats});
  /// The new axis is not the last.
  rules.add({.name = "stack-by-concat",
             .summary = "Reshape a Concat once instead of unsqueezing each operand",
             .roots = {Op::Concat},
             .apply = stackByConcat,
             .late = true});
  /// Three or more, with constant bounds. Windows of at most 8, or blocks of at least 8 elements.
  rules.add({.name = "gather-windows",
             .summary = "Use one Gather for overlapping Slices that are joined",
             .roots = {Op::Concat},
             .apply = gatherWindows,
             .late = true});
}

}  // namespace onnxopt::simplify
