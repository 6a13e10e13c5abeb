#include "passes/simplify/scatters.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

constexpr int kMostIndexSteps = 8;

/// Integers that count up from `start` along one axis of a tensor, and repeat along the others.
struct Counter {
  int64_t start = 0;
  /// kNoAxis if all are `start`.
  int64_t axis = kNoAxis;
};

/// Looks at every `stride`-th of `numbers` from `first` on, which fill a tensor of `dims`.
std::optional<Counter> counterIn(const Ints& numbers, std::span<const int64_t> dims,
                                 size_t first = 0, size_t stride = 1) {
  if (numbers.empty()) return std::nullopt;
  const auto at = [&](int64_t position) { return numbers[first + (position * stride)]; };
  const int64_t count = std::ssize(numbers) / static_cast<int64_t>(stride);
  Counter counter{at(0)};
  if (std::abs(static_cast<double>(counter.start)) > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  int64_t step = 1;
  for (size_t axis = dims.size(); axis-- > 0; step *= dims[axis]) {
    if (dims[axis] == 1 || at(step) == counter.start) continue;
    counter.axis = static_cast<int64_t>(axis);
    break;
  }
  for (int64_t position = 0; position < count; ++position) {
    const int64_t index = counter.axis != kNoAxis ? position / step % dims[counter.axis] : 0;
    if (at(position) != counter.start + index) return std::nullopt;
  }
  return counter;
}

std::optional<Counter> counterOf(const Value* value, int steps = kMostIndexSteps) {
  if (const TensorPtr& tensor = value->constant()) {
    return counterIn(tensor->toInts().value_or(Ints()), tensor->dims());
  }
  const Node* node = value->producer();
  if (node == nullptr || steps == 0 || !value->rank()) return std::nullopt;
  if (node->is(Op::Range)) {
    const auto start = node->input(0)->rank() == 0 ? counterOf(node->input(0), 0) : std::nullopt;
    return start && intOf(node->input(2)) == 1 ? std::optional(Counter{start->start, 0})
                                               : std::nullopt;
  }
  if (!isReshaping(node->op()) && !node->is(Op::Expand) && !node->is(Op::Slice)) {
    return std::nullopt;
  }
  auto counter = counterOf(node->input(0), steps - 1);
  if (!counter || counter->axis == kNoAxis) return counter;
  const Dim size = dimensionOf(node->input(0), counter->axis);
  if (size == 1) return Counter{counter->start};
  if (node->is(Op::Slice)) {
    const auto ranges = rangesOf(*node);
    const auto startsAtZero = [](const SliceRange& range) {
      return range.start == 0 && range.step == 1;
    };
    return ranges && std::ranges::all_of(*ranges, startsAtZero) ? counter : std::nullopt;
  }
  const auto axes = independentAxes(*node, 0);
  counter->axis = axes ? (*axes)[counter->axis] : kNoAxis;
  const bool keepsSize = counter->axis != kNoAxis && dimensionOf(value, counter->axis) == size;
  return keepsSize ? counter : std::nullopt;
}

/// A counter for each entry of the index tuples, or fewer if one is none.
std::vector<Counter> countersOfTuples(const Value* indices, int64_t length) {
  std::vector<Counter> counters;
  const auto add = [&](const std::optional<Counter>& counter) {
    if (counter) counters.push_back(*counter);
  };
  const Node* concat = indices->producerIf(Op::Concat);
  if (const TensorPtr& tensor = indices->constant()) {
    const Ints numbers = tensor->toInts().value_or(Ints());
    const auto grid = std::span(tensor->dims()).first(tensor->rank() - 1);
    for (int64_t i = 0; i < length; ++i) add(counterIn(numbers, grid, i, length));
  } else if (concat != nullptr && axisOf(*concat) == *indices->rank() - 1) {
    for (const Use& use : concat->operands()) {
      if (std::ssize(concat->operands()) != length || dimensionOf(use.value(), -1) != 1) break;
      add(counterOf(use.value()));
    }
  } else if (length == 1) {
    add(counterOf(indices));
  }
  return counters;
}

/// The stretch of each axis of its input that a ScatterND overwrites, each element once and in the
/// order of the updates.
struct Box {
  Ints starts;
  Dims sizes;
};

std::optional<Box> boxOf(const Node& scatter) {
  const Value* x = scatter.input(0);
  const Value* indices = scatter.input(1);
  const int64_t length = dimensionOf(indices, -1).constant().value_or(0);
  if (scatter.stringAttribute("reduction", "none") != "none" || length <= 0 ||
      std::cmp_greater(length, x->rank().value_or(0))) {
    return std::nullopt;
  }
  const std::vector<Counter> counters = countersOfTuples(indices, length);
  if (std::ssize(counters) != length) return std::nullopt;
  Box box{Ints(*x->rank()), *x->shape()};
  int64_t lastAxis = kNoAxis;
  for (int64_t i = 0; i < length; ++i) {
    const auto [start, axis] = counters[i];
    if (axis != kNoAxis && std::exchange(lastAxis, axis) >= axis) return std::nullopt;
    box.sizes[i] = axis != kNoAxis ? dimensionOf(indices, axis) : 1;
    const Dim first = start < 0 ? dimensionOf(x, i) + start : start;
    // Counting up from a negative index must not go round to the front.
    if (!first.isConstant() || !first.isNonNegative() ||
        (start < 0 && !provablyLessEqual(box.sizes[i], -start))) {
      return std::nullopt;
    }
    box.starts[i] = first.offset();
  }
  const auto grid = std::span(*indices->shape()).first(*indices->rank() - 1);
  const bool repeats = product(grid) != product(std::span(box.sizes).first(length));
  return repeats ? std::nullopt : std::optional(std::move(box));
}

/// The axes that `box` does not cover from end to end.
Ints partialAxesOf(const Box& box, const Value* x) {
  Ints axes = identityOf(box.sizes.size());
  std::erase_if(axes, [&](int64_t axis) {
    return box.starts[axis] == 0 && box.sizes[axis] == dimensionOf(x, axis);
  });
  return axes;
}

std::optional<Reshaping> reshapingOfUpdates(const Node& scatter, const Box& box,
                                            const Builder& builder) {
  const Dims* shape = scatter.input(2)->shape();
  if (shape == nullptr || !isMovable(scatter.input(2)->dtype())) return std::nullopt;
  return planReshape(builder, *shape, box.sizes);
}

// ScatterND(x, every index in order, updates) -> updates
bool dropFullScatter(Node& scatter, Rewriter& rewriter) {
  const auto box = boxOf(scatter);
  const auto reshaping = box ? reshapingOfUpdates(scatter, *box, rewriter) : std::nullopt;
  if (!reshaping || !partialAxesOf(*box, scatter.input(0)).empty()) return false;
  rewriter.replaceNode(scatter, {reshaping->apply(rewriter, scatter.input(2))});
  return true;
}

// x[:, 2:4] = updates -> Concat(x[:, :2], updates, x[:, 4:])
//
// An index beyond the axis fails in the original, so it does not matter that Slice would clamp it.
bool concatAssignedSlice(Node& scatter, Rewriter& rewriter) {
  Value* x = scatter.input(0);
  const auto box = boxOf(scatter);
  const auto reshaping = box ? reshapingOfUpdates(scatter, *box, rewriter) : std::nullopt;
  const Ints axes = reshaping ? partialAxesOf(*box, x) : Ints();
  if (axes.size() != 1 || !rewriter.has(Op::Slice) || !rewriter.has(Op::Concat)) return false;
  const int64_t start = box->starts[axes[0]];
  const auto end = (box->sizes[axes[0]] + start).constant();
  if (!end) return false;
  Values parts;
  if (start > 0) parts.push_back(rewriter.slice(x, {0}, {start}, axes));
  parts.push_back(reshaping->apply(rewriter, scatter.input(2)));
  if (dimensionOf(x, axes[0]) != *end) {
    parts.push_back(rewriter.slice(x, {*end}, {std::numeric_limits<int64_t>::max()}, axes));
  }
  rewriter.replaceNode(scatter, {rewriter.concat(parts, axes[0])});
  return true;
}

}  // namespace

void addScatterRules(RuleSet& rules) {
  /// It overwrites every element in order. Indices are constant, or a grid of Ranges and constants.
  rules.add({.name = "drop-full-scatter",
             .summary = "Remove a ScatterND that overwrites every element in order",
             .roots = {Op::ScatterND},
             .apply = dropFullScatter});
  /// Such indices, which cover all axes but one, and of that a constant stretch.
  rules.add({.name = "concat-assigned-slice",
             .summary = "Use Concat for a ScatterND that overwrites a stretch of one axis",
             .roots = {Op::ScatterND},
             .apply = concatAssignedSlice,
             .late = true});
}

}  // namespace onnxopt::simplify
