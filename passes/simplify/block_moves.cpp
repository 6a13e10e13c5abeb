#include "passes/simplify/block_moves.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/simplify/cone.h"

namespace onnxopt::simplify {
namespace {

/// Gather copies block by block, which is slow for blocks of a few elements.
constexpr double kSmallestBlock = 8;
constexpr double kTypicalDimension = 16;
constexpr int64_t kMostBlocks = 1 << 16;

bool movesData(Op op) {
  using enum Op;
  return isReshaping(op) || op == Concat || op == Expand || op == Gather || op == Slice ||
         op == Split || op == Tile || op == Transpose;
}

/// A node sees its input as `slabs` equal stretches, each a static `grid` of blocks. It treats all
/// slabs alike, and never looks inside a block.
struct View {
  Dim slabs;
  Ints grid;
  Dim block;
  /// The axis at which the grid begins.
  size_t firstAxis;
};

/// The shape of the input, with the axes that Expand adds in front.
Dims inputShapeOf(const Node& node) {
  Dims shape = *node.input(0)->shape();
  if (node.is(Op::Expand)) shape.insert(shape.begin(), *node.output()->rank() - shape.size(), 1);
  return shape;
}

/// The axes of the input along which `node` moves anything. Empty if they are not known.
Ints movedAxesOf(const Node& node) {
  Ints axes;
  if (node.is(Op::Slice)) {
    for (const SliceRange& range : rangesOf(node).value_or(std::vector<SliceRange>())) {
      if (!range.start.isConstant() || !range.end.isConstant()) return {};
      axes.push_back(static_cast<int64_t>(range.axis));
    }
  } else if (node.is(Op::Transpose)) {
    const Ints permutation = permutationOf(node).value_or(Ints());
    for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) {
      if (permutation[axis] != axis) axes.push_back(axis);
    }
  } else if (node.is(Op::Expand) || node.is(Op::Tile)) {
    const Dims shape = inputShapeOf(node);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != dimensionOf(node.output(), axis)) axes.push_back(axis);
    }
  } else if (const auto axis = axisOf(node);
             axis && (!node.is(Op::Gather) || node.input(1)->constant() != nullptr)) {
    axes.push_back(static_cast<int64_t>(*axis));
  }
  return axes;
}

/// The greatest common divisor of the sizes that a Concat joins, or 0 if one is not static.
int64_t commonSizeOf(const Node& concat, int64_t axis) {
  int64_t common = 0;
  for (const Use& use : concat.operands()) {
    const auto size = dimensionOf(use.value(), axis).constant();
    if (!size) return 0;
    common = std::gcd(common, *size);
  }
  return common;
}

std::optional<View> viewOf(const Node& node) {
  const Ints axes = movedAxesOf(node);
  if (axes.empty()) return std::nullopt;
  const Dims dims = inputShapeOf(node);
  const std::span<const Dim> shape = dims;
  const auto [first, last] = std::ranges::minmax(axes);
  auto grid = constantsOf(shape.subspan(first, last - first + 1));
  const int64_t unit = node.is(Op::Concat) ? commonSizeOf(node, first) : 1;
  if (!grid || unit == 0) return std::nullopt;
  return View{product(shape.first(first)), std::move(*grid),
              product(shape.subspan(last + 1)) * unit, static_cast<size_t>(first)};
}

bool isTraceable(const Node& node) {
  const auto isRanked = [](const Value* value) { return value != nullptr && value->rank(); };
  if (!movesData(node.op()) || !isRanked(node.input(0)) ||
      !std::ranges::all_of(node.outputs(), isRanked)) {
    return false;
  }
  if (isReshaping(node.op())) return true;
  const std::optional<View> view = viewOf(node);
  return view && view->block.estimate(kTypicalDimension) >= kSmallestBlock;
}

/// Leading and trailing axes that no node of a cone looks at.
struct Frame {
  Dims leading;
  Dims trailing;

  Dims around(std::span<const Dim> middle) const {
    Dims shape = leading;
    shape.insert(shape.end(), middle.begin(), middle.end());
    shape.insert(shape.end(), trailing.begin(), trailing.end());
    return shape;
  }

  /// How many blocks each slab of `value` has, if that is static and small enough to list.
  std::optional<int64_t> blocksOf(const Value* value) const {
    const auto count = exactDiv(product(*value->shape()), product(around({}))).constant();
    return count > 0 && count <= kMostBlocks ? count : std::nullopt;
  }
};

/// The most axes of `shape` that lie outside all of `views`.
Frame frameOf(std::span<const Dim> shape, std::span<const View> views) {
  const auto dividesAll = [&](std::span<const Dim> axes, Dim View::* size) {
    return std::ranges::all_of(
        views, [&](const View& view) { return exactDiv(view.*size, product(axes)).isKnown(); });
  };
  size_t leading = 0;
  while (leading < shape.size() && dividesAll(shape.first(leading + 1), &View::slabs)) ++leading;
  size_t trailing = 0;
  while (leading + trailing < shape.size() && dividesAll(shape.last(trailing + 1), &View::block)) {
    ++trailing;
  }
  return {Dims(shape.begin(), shape.begin() + leading), Dims(shape.end() - trailing, shape.end())};
}

/// Runs a cone on the numbers of the blocks in one slab, to see where each of them goes.
class Tracer {
 public:
  explicit Tracer(const Frame& frame) : frame_(frame) {}

  /// For each block of the root's result, the block of the cone's one input that it copies.
  std::optional<Ints> trace(const Cone& cone) {
    const Value* source = cone.inputs()[0].value;
    Ints numbers(*frame_.blocksOf(source));
    std::iota(numbers.begin(), numbers.end(), 0);
    blocks_[source] = Tensor::list(numbers);
    for (auto node = cone.nodes().rbegin(); node != cone.nodes().rend(); ++node) {
      for (const Value* output : (*node)->outputs()) {
        const auto count = frame_.blocksOf(output);
        TensorPtr result = count ? evaluate(**node, *output) : nullptr;
        if (result == nullptr || result->elementCount() != *count) return std::nullopt;
        blocks_[output] = std::move(result);
      }
    }
    return blocks_[cone.nodes()[0]->output()]->toInts();
  }

 private:
  /// The blocks of `value` as a tensor of [slabs, grid..., block]. Null if they do not fit that.
  TensorPtr arranged(const Value* value, Dim slabs, Ints grid, Dim block) const {
    grid.insert(grid.begin(), exactDiv(slabs, product(frame_.leading)).constant().value_or(-1));
    grid.push_back(exactDiv(block, product(frame_.trailing)).constant().value_or(-1));
    const TensorPtr& blocks = blocks_.at(value);
    return elementCountOf(grid) == blocks->elementCount() ? blocks->reshaped(grid) : nullptr;
  }

  TensorPtr evaluate(const Node& node, const Value& output) const {
    if (isReshaping(node.op())) return blocks_.at(node.input(0));
    const View view = *viewOf(node);
    if (node.is(Op::Concat)) return evaluateConcat(node, view);
    TensorPtr blocks = arranged(node.input(0), view.slabs, view.grid, view.block);
    if (blocks == nullptr) return nullptr;
    if (node.is(Op::Transpose)) {
      const Ints given = *permutationOf(node);
      Ints permutation{0};
      for (const int64_t axis : std::span(given).subspan(view.firstAxis, view.grid.size())) {
        permutation.push_back(axis - view.firstAxis + 1);
      }
      permutation.push_back(std::ssize(permutation));
      return transposed(blocks, permutation);
    }
    for (const int64_t axis : movedAxesOf(node)) {
      const auto indices = indicesAlong(output, axis, view.grid[axis - view.firstAxis]);
      // Growing first and shrinking later must not take much memory on the way.
      if (!indices || blocks == nullptr || blocks->elementCount() > kMostBlocks) return nullptr;
      blocks = gathered(blocks, axis - view.firstAxis + 1, *indices);
    }
    return blocks;
  }

  TensorPtr evaluateConcat(const Node& concat, const View& view) const {
    const int64_t unit = commonSizeOf(concat, view.firstAxis);
    std::vector<TensorPtr> parts;
    for (const Use& use : concat.operands()) {
      const int64_t size = dimensionOf(use.value(), view.firstAxis).offset();
      parts.push_back(arranged(use.value(), view.slabs, {size / unit}, view.block));
      if (parts.back() == nullptr) return nullptr;
    }
    return concatenated(parts, 1);
  }

  /// What `output` takes from an axis of `size` of its producer's input.
  static std::optional<Ints> indicesAlong(const Value& output, int64_t axis, int64_t size) {
    const Node& node = *output.producer();
    if (node.is(Op::Gather)) return intsOf(node.input(1));
    Dim first = 0;
    int64_t step = 1;
    if (node.is(Op::Slice)) {
      const auto ranges = rangesOf(node);
      const SliceRange& range = *std::ranges::find(*ranges, axis, &SliceRange::axis);
      first = extentOf(range, size).first;
      step = range.step;
    }
    for (const Value* earlier : node.outputs().first(output.index())) {
      first = first + dimensionOf(earlier, axis);
    }
    const auto count = dimensionOf(&output, axis).constant();
    if (!first.isConstant() || !count || *count > kMostBlocks) return std::nullopt;
    Ints indices;
    // Only Expand and Tile go round.
    for (int64_t i = 0; i < *count; ++i) indices.push_back((first.offset() + (i * step)) % size);
    return indices;
  }

  const Frame& frame_;
  absl::flat_hash_map<const Value*, TensorPtr> blocks_;
};

/// A Gather between two reshapes, either of which may be none.
struct GatherPlan {
  Cone cone;
  Frame frame;
  Reshaping before;
  Ints indexDims;
  Reshaping after;

  int gain() const {
    return static_cast<int>(cone.nodes().size()) - 1 - before.nodeCount() - after.nodeCount();
  }
};

std::optional<GatherPlan> planGather(const Rewriter& rewriter, const Cone& cone, Frame frame) {
  const Value* source = cone.inputs()[0].value;
  const Value* result = cone.nodes()[0]->output();
  const auto sourceBlocks = frame.blocksOf(source);
  const auto resultBlocks = frame.blocksOf(result);
  if (!sourceBlocks || !resultBlocks || *resultBlocks * sizeof(int32_t) > rewriter.foldLimit() ||
      product(frame.trailing).estimate(kTypicalDimension) < kSmallestBlock) {
    return std::nullopt;
  }
  // Indices of several dimensions reshape the result for free.
  const std::span<const Dim> shape = *result->shape();
  const size_t outside = frame.leading.size() + frame.trailing.size();
  Dims middle{*resultBlocks};
  if (shape.size() >= outside) {
    const auto own = shape.subspan(frame.leading.size(), shape.size() - outside);
    if (constantsOf(own) && frame.around(own) == *result->shape())
      middle.assign(own.begin(), own.end());
  }
  const auto before = planReshape(rewriter, *source->shape(), frame.around(Dims{*sourceBlocks}));
  const auto after = planReshape(rewriter, frame.around(middle), *result->shape());
  if (!before || !after) return std::nullopt;
  return GatherPlan{cone, std::move(frame), *before, *constantsOf(middle), *after};
}

std::optional<GatherPlan> bestPlan(Node& root, const Rewriter& rewriter) {
  std::optional<GatherPlan> best;
  std::vector<View> views;
  Cone cone(root);
  do {
    const Node& added = *cone.nodes().back();
    if (!isReshaping(added.op())) views.push_back(*viewOf(added));
    if (views.empty() || cone.nodes().size() < 2 || cone.inputs().size() != 1) continue;
    for (const Value* end : {cone.inputs()[0].value, root.output()}) {
      auto plan = planGather(rewriter, cone, frameOf(*end->shape(), views));
      if (plan && plan->gain() > (best ? best->gain() : 0)) best = std::move(plan);
    }
  } while (cone.grow(isTraceable));
  return best;
}

// Reshape(Expand(Unsqueeze(kv))) -> Gather(kv, [0, 0, 1, 1], axis = 1)
//
// So too for rolls, channel shuffles, window partitions and patch merging. Each of these operators
// copies whole blocks within slabs, in a pattern that static sizes determine. Running them on block
// numbers gives that pattern as a list of indices, and the data is then copied once.
bool gatherBlocks(Node& root, Rewriter& rewriter) {
  const Node* producer = root.input(0)->producer();
  if (producer == nullptr || !movesData(producer->op()) || root.inputCount() > kMostSiblings ||
      !rewriter.has(Op::Gather) || !isMovable(root.input(0)->dtype()) || !isTraceable(root)) {
    return false;
  }
  const std::optional<GatherPlan> plan = bestPlan(root, rewriter);
  if (plan && plan->frame.leading.size() == 1 && risksFault("channel-gather", root)) return false;
  const auto indices = plan ? Tracer(plan->frame).trace(plan->cone) : std::nullopt;
  if (!indices) return false;
  Value* source = plan->before.apply(rewriter, plan->cone.inputs()[0].value);
  Value* table = rewriter.constant(Tensor::fromInts(DType::Int32, plan->indexDims, *indices));
  Value* blocks =
      rewriter.create(Op::Gather, {source, table}, {{"axis", std::ssize(plan->frame.leading)}});
  rewriter.replaceNode(root, {plan->after.apply(rewriter, blocks)});
  return true;
}

}  // namespace

void addBlockMoveRules(RuleSet& rules) {
  /// Patch merging too. One source, static sizes on the axes that move, blocks of at least 8
  /// elements, indices within `--fold-limit`.
  rules.add({.name = "gather-blocks",
             .summary = "Use one Gather for a roll, shuffle, repeat or window partition",
             .roots = opsWhere([](Op op) { return movesData(op) && op != Op::Split; }),
             .apply = gatherBlocks,
             .late = true});
}

}  // namespace onnxopt::simplify
