#include <algorithm>
#include <numeric>

#include "ir/ops/operands.h"
#include "ir/shape/reshape.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/reshaping.h"
#include "passes/lower/decompositions.h"

namespace onnxopt::lower {
namespace {

/// For a ScatterND that compares each position with each index.
constexpr int64_t kMostComparisons = 1 << 24;

/// New axes in front come from broadcasting, and a Transpose puts them in their places.
Value* unsqueezeByExpansion(Value* x, const Ints& axes, Builder& builder) {
  const auto rank = static_cast<int64_t>(*x->rank() + axes.size());
  Ints permutation;
  for (int64_t axis = 0, added = 0; axis < rank; ++axis) {
    const bool isNew = std::ranges::binary_search(axes, axis);
    permutation.push_back(isNew ? added++ : std::ssize(axes) + axis - added);
  }
  return transposeIfNeeded(builder, builder.create(Op::Expand, {x, builder.list(Ints(rank, 1))}),
                           permutation);
}

Value* asMatrix(Value* x, int64_t rowAxes, Builder& builder) {
  return builder.create(Op::Flatten, {x}, {{"axis", rowAxes}});
}

/// A column with the row of `data`, flattened behind its first `depth` axes, for each index tuple.
Value* rowsNamedBy(Value* tuples, Value* data, int64_t depth, Builder& builder) {
  Value* sizes = builder.dimensions(data, 0, depth);
  tuples = builder.create(Op::Mod, {tuples, sizes});  // Negative indices count from the end.
  Value* rows = builder.slice(tuples, {0}, {1}, {1});
  for (int64_t axis = 1; axis < depth; ++axis) {
    Value* earlier = builder.create(Op::Mul, {rows, builder.slice(sizes, {axis}, {axis + 1}, {0})});
    rows = builder.create(Op::Add, {earlier, builder.slice(tuples, {axis}, {axis + 1}, {1})});
  }
  return rows;
}

/// Each row of `matrix` looks for itself among `rows`, and takes that row of `updates`.
Value* scatterByLookup(Value* matrix, int64_t rowCount, Value* rows, Value* updates,
                       Builder& builder) {
  Ints numbers(rowCount);
  std::iota(numbers.begin(), numbers.end(), 0);
  Value* hits =
      builder.cast(builder.create(Op::Equal, {rows, builder.list(numbers)}), DType::Float);
  Value* sources =
      builder.create(Op::ArgMax, {hits}, {{"axis", int64_t{0}}, {"keepdims", int64_t{0}}});
  Value* isHit = builder.cast(builder.reduce(Op::ReduceMax, hits, {0}, true), DType::Bool);
  Value* taken = builder.create(Op::Gather, {updates, sources});
  return builder.create(Op::Where, {builder.transpose(isHit, {1, 0}), taken, matrix});
}

Value* flattenedShape(const Node& flatten, Builder& builder) {
  Value* x = flatten.input(0);
  const int64_t rank = std::ssize(*x->shape());
  const int64_t axis = givenAxis(flatten) + (givenAxis(flatten) < 0 ? rank : 0);
  const auto sizeOf = [&](int64_t begin, int64_t end) {
    return begin < end
               ? builder.reduce(Op::ReduceProd, builder.dimensions(x, begin, end), {0}, true)
               : builder.list({1});
  };
  Value* rows = sizeOf(0, axis);
  return builder.concat({rows, sizeOf(axis, rank)}, 0);
}

/// The shape that a Squeeze or an Unsqueeze of `axes` gives.
Value* shapeWithUnitAxes(const Node& node, const Ints& axes, Decomposer& builder) {
  const int64_t rank = std::ssize(*node.input(0)->shape());
  const bool adds = node.is(Op::Unsqueeze);
  Ints sources;
  for (int64_t axis = 0, next = 0; axis < rank + (adds ? std::ssize(axes) : 0); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      sources.push_back(adds ? next++ : axis);
    } else if (adds) {
      sources.push_back(rank);
    }
  }
  Value* sizes = builder.concat({builder.create(Op::Shape, {node.input(0)}), builder.list({1})}, 0);
  return builder.gather(sizes, builder.list(sources));
}

}  // namespace

// Flatten, Squeeze and Unsqueeze are a Reshape, at best to a constant target.
Values decomposeReshaping(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  const Dims* shape = node.output()->shape();
  if (shape == nullptr || x->shape() == nullptr) return {};
  if (const auto target = constantReshapeTarget(x->shape(), *shape);
      target && builder.has(Op::Reshape))
    return {builder.reshape(x, *target)};
  if (node.is(Op::Flatten)) return {builder.reshapeTo(x, flattenedShape(node, builder))};
  const std::optional<Ints> axes = axesOf(node);
  if (!axes) return {};
  const Op mover = node.is(Op::Unsqueeze) ? Op::Expand : Op::Gather;
  if (!builder.has(mover) || !hasKernel(mover, x->dtype(), builder.opset()))
    return {builder.reshapeTo(x, shapeWithUnitAxes(node, *axes, builder))};
  if (node.is(Op::Unsqueeze)) return {unsqueezeByExpansion(x, *axes, builder)};
  for (auto axis = axes->rbegin(); axis != axes->rend(); ++axis)
    x = builder.gather(x, builder.integer(0), *axis);
  return {x};
}

// With the indexed axes flattened into one, ScatterND replaces whole rows of a matrix.
Values decomposeScatterND(const Node& node, Decomposer& builder) {
  Value* data = node.input(0);
  const Dims* indices = node.input(1)->shape();
  const int64_t depth = dimensionOf(node.input(1), -1).constant().value_or(0);
  if (depth < 1 || data->rank() < static_cast<size_t>(depth)) return {};
  const int64_t listAxes = std::ssize(*indices) - 1;
  const Dim rowCount = product(std::span(*data->shape()).first(depth));
  const Dim comparisons = rowCount * product(std::span(*indices).first(listAxes));
  const bool looksUp = !builder.has(Op::ScatterElements);
  if (looksUp && (node.stringAttribute("reduction", "none") != "none" || !rowCount.isConstant() ||
                  !comparisons.isPositive() || comparisons.upperBound() > kMostComparisons ||
                  !hasKernel(Op::Where, data->dtype(), builder.opset()))) {
    return {};
  }
  Value* matrix = asMatrix(data, depth, builder);
  Value* updates = asMatrix(node.input(2), listAxes, builder);
  Value* rows = rowsNamedBy(asMatrix(node.input(1), listAxes, builder), data, depth, builder);
  if (looksUp) {
    matrix = scatterByLookup(matrix, rowCount.offset(), rows, updates, builder);
  } else {
    Value* places = builder.create(Op::Expand, {rows, builder.create(Op::Shape, {updates})});
    matrix = builder.create(Op::ScatterElements, {matrix, places, updates}, node.attributes());
  }
  return {builder.reshapeTo(matrix, builder.create(Op::Shape, {data}))};
}

// Without sizes, all parts but the last have the quotient rounded up.
Values decomposeSplit(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  const int64_t axis = givenAxis(node);
  const int64_t count = std::ssize(node.outputs());
  std::optional<Ints> sizes = listOperand(node, "split", 1);
  if (const auto whole = dimensionOf(x, axis).constant(); whole && sizes == Ints())
    sizes = Ints(count, (*whole + count - 1) / count);
  Values parts;
  if (sizes && std::ssize(*sizes) == count) {
    for (int64_t begin = 0; const int64_t size : *sizes) {
      parts.push_back(builder.slice(x, {begin}, {begin + size}, {axis}));
      begin += size;
    }
    return parts;
  }
  if (builder.opset() < 10 || (sizes && !sizes->empty())) return {};
  Value* equalSize =
      sizes ? builder.div(builder.add(builder.sizeOf(x, axis), builder.list({count - 1})),
                          builder.list({count}))
            : nullptr;
  Value* begin = builder.list({0});
  for (int64_t i = 0; i < count; ++i) {
    Value* end =
        builder.add(begin, sizes ? equalSize : builder.slice(node.input(1), {i}, {i + 1}, {0}));
    parts.push_back(
        builder.create(Op::Slice, {x, std::exchange(begin, end), end, builder.list({axis})}));
  }
  return parts;
}

Values decomposeTrilu(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (!hasKernel(Op::Where, x->dtype(), builder.opset())) return {};
  Value* rows = builder.unsqueeze(builder.iota(builder.sizeOf(x, -2)), {1});
  Value* diagonals = builder.sub(builder.iota(builder.sizeOf(x, -1)), rows);
  Value* border = node.input(1) != nullptr ? node.input(1) : builder.integer(0);
  Value* isCleared = node.intAttribute("upper", 1) != 0 ? builder.less(diagonals, border)
                                                        : builder.less(border, diagonals);
  return {builder.where(isCleared, builder.like(x, 0), x)};
}

}  // namespace onnxopt::lower
