#include "passes/fuse/split_layouts.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/split_parts.h"

namespace onnxopt::fuse {
namespace {

constexpr int kMostRouteSteps = 3;
/// How many of the parts get to propose a layout.
constexpr size_t kMostProposers = 4;

int64_t positionOf(const Ints& permutation, int64_t axis) {
  return std::ranges::find(permutation, axis) - permutation.begin();
}

/// The only reader of `value`, if it reshapes or transposes it to a known shape.
const Node* layoutReaderOf(const Value* value) {
  const Node* reader = soleReader(value);
  const bool relays = reader != nullptr && (isReshaping(reader->op()) || reader->is(Op::Transpose));
  return relays && reader->input(0) == value && reader->output()->rank() ? reader : nullptr;
}

/// A Split's input reshaped, then transposed, and then split along what was `axis` of `shape`.
struct Layout {
  Dims shape;
  Ints permutation;
  size_t axis;
  Ints sizes;
};

/// How a part's own Reshapes and Transposes are replaced once the whole has a Layout.
struct PartRoute {
  Value* destination;
  Ints permutation;
  Reshaping reshaping;
  int savedNodes;
};

/// The order of elements is described by a list of the axes of `shape` that are not 1. This gives
/// that list after `transpose`, if each axis of its input is a run of them.
std::optional<Ints> orderAfter(const Node& transpose, const Ints& order, const Dims& shape) {
  const auto permutation = permutationOf(transpose);
  if (!permutation || permutation->size() != transpose.input(0)->rank()) return std::nullopt;
  std::vector<Ints> runs;
  auto next = order.begin();
  for (const Dim size : *transpose.input(0)->shape()) {
    Ints& run = runs.emplace_back();
    for (Dim covered = 1; covered != size; covered = covered * shape[run.back()]) {
      if (next == order.end()) return std::nullopt;
      run.push_back(*next++);
    }
  }
  if (next != order.end()) return std::nullopt;
  Ints result;
  for (const Ints& run : permuted(runs, *permutation))
    result.insert(result.end(), run.begin(), run.end());
  return result;
}

/// The PartRoute to `destination`, which holds a part of `shape` in `order` after `steps` nodes.
std::optional<PartRoute> routeTo(Value* destination, const Ints& order, int steps,
                                 const Dims& shape, const Layout& layout, const Builder& builder) {
  Ints permutation = identityOf(shape.size());
  auto next = order.begin();
  for (int64_t& axis : permutation) {
    if (shape[layout.permutation[axis]] != 1) axis = positionOf(layout.permutation, *next++);
  }
  const Dims transposed = permuted(permuted(shape, layout.permutation), permutation);
  auto reshaping = planReshape(builder, transposed, *destination->shape());
  if (!reshaping) return std::nullopt;
  const int saved = steps - reshaping->nodeCount() - (std::ranges::is_sorted(permutation) ? 0 : 1);
  return PartRoute{destination, std::move(permutation), std::move(*reshaping), saved};
}

/// The PartRoute that saves most for a part. One that was not transposed is never transposed twice.
std::optional<PartRoute> bestRoute(Value* part, int64_t size, const Layout& layout,
                                   const Builder& builder) {
  Dims shape = layout.shape;
  shape[layout.axis] = size;
  std::optional<Ints> order = identityOf(shape.size());
  std::erase_if(*order, [&](int64_t axis) { return shape[axis] == 1; });
  std::optional<PartRoute> best;
  bool transposed = false;
  for (int steps = 0; order && steps <= kMostRouteSteps; ++steps) {
    auto route = routeTo(part, *order, steps, shape, layout, builder);
    if (route && (transposed || std::ranges::is_sorted(route->permutation)) &&
        (!best || route->savedNodes > best->savedNodes)) {
      best = std::move(route);
    }
    const Node* reader = layoutReaderOf(part);
    if (reader == nullptr) break;
    if (reader->is(Op::Transpose)) {
      order = orderAfter(*reader, *order, shape);
      transposed = true;
    }
    part = reader->output();
  }
  return best;
}

/// Adds the Layouts under which part `index` comes out with `shape`, transposed by `permutation`.
///
/// The axes before the split one form rows, each of which holds the parts end to end. So they do
/// after reshaping, along any axis that as many rows precede.
void addLayouts(const Parts& parts, size_t index, const Dims& shape, const Ints& permutation,
                std::vector<Layout>& layouts) {
  const Dim rows = product(std::span(*parts.whole()->shape()).first(parts.axis));
  Dim before = 1;
  for (size_t axis = 0; axis < shape.size(); before = before * shape[axis++]) {
    if (before != rows) continue;
    Layout layout{shape, permutation, axis, {}};
    layout.shape[axis] = 0;
    for (const int64_t size : parts.sizes) {
      const Dim newSize = exactDiv(shape[axis] * size, parts.sizes[index]);
      layout.sizes.push_back(newSize.constant().value_or(0));
      layout.shape[axis] = layout.shape[axis] + newSize;
    }
    if (layout.shape[axis].isConstant() && std::ranges::min(layout.sizes) > 0) {
      layouts.push_back(std::move(layout));
    }
  }
}

/// The Layouts that the first parts' own Reshape and Transpose suggest.
std::vector<Layout> proposedLayouts(const Parts& parts) {
  std::vector<Layout> layouts;
  for (size_t i = 0; i < std::min(parts.sizes.size(), kMostProposers); ++i) {
    const Value* value = parts.split.output(i);
    const Node* reader = layoutReaderOf(value);
    if (reader != nullptr && isReshaping(reader->op())) {
      value = reader->output();
      reader = layoutReaderOf(value);
      addLayouts(parts, i, *value->shape(), identityOf(*value->rank()), layouts);
    }
    const bool transposes = reader != nullptr && reader->is(Op::Transpose);
    const auto permutation = transposes ? permutationOf(*reader) : std::nullopt;
    if (permutation && permutation->size() == value->rank()) {
      addLayouts(parts, i, *value->shape(), *permutation, layouts);
    }
  }
  return layouts;
}

struct Hoisting {
  Layout layout;
  Reshaping reshaping;
  std::vector<PartRoute> routes;
  int savedNodes;
};

std::optional<Hoisting> planHoisting(const Parts& parts, const Layout& layout,
                                     const Builder& builder) {
  const auto reshaping = planReshape(builder, *parts.whole()->shape(), layout.shape);
  if (!reshaping) return std::nullopt;
  const int added = reshaping->nodeCount() + (std::ranges::is_sorted(layout.permutation) ? 0 : 1);
  Hoisting hoisting{layout, *reshaping, {}, -added};
  for (size_t i = 0; i < layout.sizes.size(); ++i) {
    auto route = bestRoute(parts.split.output(i), layout.sizes[i], layout, builder);
    if (!route) return std::nullopt;
    hoisting.savedNodes += route->savedNodes;
    hoisting.routes.push_back(std::move(*route));
  }
  return hoisting;
}

// Transpose(Reshape(a)), Transpose(Reshape(b)), ... of Split(x) -> Split(Transpose(Reshape(x)))
//
// The layout that saves most nodes is hoisted, and a part that had another gets the difference.
bool hoistLayout(Node& split, Rewriter& rewriter) {
  const auto parts = partsOf(split);
  if (!parts || std::ranges::count_if(split.outputs(), layoutReaderOf) < 2) return false;
  std::optional<Hoisting> best;
  for (const Layout& layout : proposedLayouts(*parts)) {
    auto hoisting = planHoisting(*parts, layout, rewriter);
    if (hoisting && hoisting->savedNodes > (best ? best->savedNodes : 0))
      best = std::move(hoisting);
  }
  if (!best) return false;

  const Layout& layout = best->layout;
  Value* whole = transposeIfNeeded(rewriter, best->reshaping.apply(rewriter, parts->whole()),
                                   layout.permutation);
  const Node& hoisted = splitAgain(*parts, whole, positionOf(layout.permutation, layout.axis),
                                   layout.sizes, rewriter);
  for (size_t i = 0; i < best->routes.size(); ++i) {
    const PartRoute& route = best->routes[i];
    Value* part = transposeIfNeeded(rewriter, hoisted.output(i), route.permutation);
    rewriter.replace(route.destination, route.reshaping.apply(rewriter, part));
  }
  return true;
}

/// Values that are each index of one axis of a tensor, in order and without that axis.
struct Unbinding {
  size_t axis;
  Values slices;
};

std::optional<Unbinding> unbindingByGathers(const Value* x) {
  const auto count = static_cast<int64_t>(x->useCount());
  if (count < 2 || x->useCount() > kMostParts) return std::nullopt;
  const Node& first = x->uses().first->user();
  const auto axis = first.is(Op::Gather) ? axisOf(first) : std::nullopt;
  if (!axis || dimensionOf(x, *axis) != Dim(count)) return std::nullopt;
  Unbinding unbinding{*axis, Values(count)};
  for (const Use& use : x->uses()) {
    const Node& gather = use.user();
    if (!gather.is(Op::Gather) || use.index() != 0 || &gather.graph() != x->graph() ||
        axisOf(gather) != axis || gather.input(1)->rank() != 0U) {
      return std::nullopt;
    }
    const auto index = normalizeAxis(intOf(gather.input(1)).value_or(count), count);
    if (!index || unbinding.slices[*index] != nullptr) return std::nullopt;
    unbinding.slices[*index] = gather.output();
  }
  return unbinding;
}

std::optional<Unbinding> unbindingBySqueezes(Node& split, const Value* x) {
  const auto parts = split.input(0) == x ? partsOf(split) : std::nullopt;
  if (!parts) return std::nullopt;
  Dims squeezed = *x->shape();
  squeezed.erase(squeezed.begin() + parts->axis);
  Unbinding unbinding{parts->axis, {}};
  for (size_t i = 0; i < parts->readers.size(); ++i) {
    const Node* reader = parts->readers[i];
    if (parts->sizes[i] != 1 || reader == nullptr || !isReshaping(reader->op()) ||
        reader->input(0) != split.output(i) || !reader->output()->rank() ||
        !std::ranges::equal(*reader->output()->shape(), squeezed)) {
      return std::nullopt;
    }
    unbinding.slices.push_back(reader->output());
  }
  return unbinding;
}

// Gather(t, 0), Gather(t, 1), ... of t = Transpose(Reshape(x)) -> Split(Transpose(Reshape(x)))
//
// This is how one projection is taken apart into Q, K and V. Where the Reshape leaves the gathered
// axis merged with the next, each index is a range of that axis.
bool unbindBySplit(Node& node, Rewriter& rewriter) {
  const Value* stacked = node.output();
  Node* oldSplit = soleReader(stacked, Op::Split);
  const auto unbinding =
      oldSplit != nullptr ? unbindingBySqueezes(*oldSplit, stacked) : unbindingByGathers(stacked);
  if (!unbinding) return false;
  const bool transposes = node.is(Op::Transpose);
  const Node* reshaping = transposes ? soleProducer(node.input(0)) : &node;
  if (reshaping == nullptr || !isReshaping(reshaping->op()) ||
      reshaping->output()->rank() != stacked->rank()) {
    return false;
  }
  Dims shape = *reshaping->output()->shape();
  Ints permutation = transposes ? permutationOf(node).value_or(Ints{}) : identityOf(shape.size());
  if (permutation.size() != shape.size()) return false;
  const int64_t merged = permutation[unbinding->axis];
  const int64_t size = dimensionOf(reshaping->output(), merged + 1).constant().value_or(0);
  if (size <= 0) return false;
  shape[merged + 1] = shape[merged] * size;
  shape.erase(shape.begin() + merged);
  Value* x = reshaping->input(0);
  const auto merging = x->rank() ? planReshape(rewriter, *x->shape(), shape) : std::nullopt;
  if (!merging) return false;

  std::erase(permutation, merged);
  for (int64_t& axis : permutation) axis -= axis > merged ? 1 : 0;
  Value* whole = merging->apply(rewriter, x);
  if (transposes) whole = rewriter.createLike(node, {whole}, {{"perm", permutation}}).output();
  const Node& split =
      rewriter.split(whole, positionOf(permutation, merged), Ints(unbinding->slices.size(), size));
  for (size_t i = 0; i < unbinding->slices.size(); ++i) {
    rewriter.replace(unbinding->slices[i], split.output(i));
  }
  return true;
}

}  // namespace

void addSplitLayoutRules(RuleSet& rules) {
  /// A part with another layout gets the difference. It saves nodes, the targets are constant, and
  /// no part gains a Transpose that had none.
  rules.add({.name = "hoist-layout",
             .summary = "Reshape and transpose ahead of a Split instead of in each part",
             .roots = {Op::Split},
             .apply = hoistLayout});
  /// Also from a Split and Squeezes. The next axis has a constant size.
  rules.add({.name = "unbind-by-split",
             .summary = "Turn Gathers of each index of a reshaped axis into one Split",
             .roots = {Op::Transpose, Op::Reshape},
             .apply = unbindBySplit});
}

}  // namespace onnxopt::fuse
