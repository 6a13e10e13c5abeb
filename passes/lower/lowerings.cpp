#include "passes/lower/lowerings.h"

#include <algorithm>
#include <numeric>

#include "ir/ops/operands.h"
#include "ir/shape/reshape.h"
#include "passes/cleanup/loops.h"
#include "passes/framework/consumer_faults.h"
#include "passes/framework/reshaping.h"
#include "passes/fuse/einsum.h"

// Each function gives null where it does not apply.

namespace onnxopt::lower {
namespace {

constexpr size_t kMostUnrolledNodes = 4096;
/// For a ScatterND that compares each position with each index.
constexpr int64_t kMostComparisons = 1 << 24;

/// Reshapes to a computed target, in which a 0 is a size wherever the opset can say so.
Value* reshapeTo(Value* x, Value* target, Builder& builder) {
  return builder.create(
      op::Reshape, {x, target},
      builder.opset() >= 14 ? Attributes{{"allowzero", int64_t{1}}} : Attributes());
}

// NaN alone is neither below 1 nor above 0. Equal takes no floats before opset 11.
Value* lowerIsNaN(const Node& node, Builder& builder) {
  Value* x = node.input(0);
  if (!isFloat(x->dtype())) return nullptr;
  if (builder.opset() >= 11 && builder.has(op::Equal))
    return builder.create(op::Not, {builder.create(op::Equal, {x, x})});
  Value* below = builder.create(op::Less, {x, builder.scalar(x->dtype(), 1)});
  Value* above = builder.create(op::Greater, {x, builder.scalar(x->dtype(), 0)});
  return builder.create(op::Not, {builder.create(op::Or, {below, above})});
}

Value* lowerGemm(const Node& node, Builder& builder) {
  if (!isFloat(node.input(0)->dtype())) return nullptr;
  const auto factor = [&](size_t index, std::string_view transposes) {
    Value* x = node.input(index);
    return node.intAttribute(transposes, 0) != 0 ? builder.transpose(x, {1, 0}) : x;
  };
  const auto scaled = [&](Value* x, std::string_view coefficient) {
    const float number = node.floatAttribute(coefficient, 1);
    return number != 1 ? builder.create(op::Mul, {x, builder.scalar(x->dtype(), number)}) : x;
  };
  Value* product =
      scaled(builder.create(op::MatMul, {factor(0, "transA"), factor(1, "transB")}), "alpha");
  // Runtimes do not read the addend if beta is 0, even where it is NaN.
  if (node.input(2) == nullptr || node.floatAttribute("beta", 1) == 0) return product;
  return builder.create(op::Add, {product, scaled(node.input(2), "beta")});
}

// ONNX's log(1 + exp(x)) overflows where the result is just x.
Value* lowerSoftplus(const Node& node, Builder& builder) {
  Value* x = node.input(0);
  if (!isFloat(x->dtype())) return nullptr;
  Value* tail = builder.create(op::Exp, {builder.create(op::Neg, {builder.create(op::Abs, {x})})});
  Value* rest =
      builder.create(op::Log, {builder.create(op::Add, {tail, builder.scalar(x->dtype(), 1)})});
  return builder.create(op::Add, {builder.create(op::Relu, {x}), rest});
}

/// (x - mean) / sqrt(variance + epsilon) over the axes from `first` on, with 16-bit floats widened.
/// ONNX's bodies take the variance as a difference of squares, which cancels for a large mean.
Value* standardized(Value* x, size_t first, float epsilon, Builder& builder) {
  Ints axes(*x->rank() - first);
  std::iota(axes.begin(), axes.end(), static_cast<int64_t>(first));
  Value* wide = bitWidth(x->dtype()) == 16 ? builder.cast(x, DType::Float) : x;
  Value* centred =
      builder.create(op::Sub, {wide, builder.reduce(op::ReduceMean, wide, axes, true)});
  Value* variance =
      builder.reduce(op::ReduceMean, builder.create(op::Mul, {centred, centred}), axes, true);
  Value* safe = builder.create(op::Add, {variance, builder.scalar(wide->dtype(), epsilon)});
  Value* result = builder.create(op::Div, {centred, builder.create(op::Sqrt, {safe})});
  return wide != x ? builder.cast(result, x->dtype()) : result;
}

Value* lowerLayerNormalization(const Node& node, Builder& builder) {
  const auto axis = axisOf(node);
  if (!axis || !isFloat(node.input(0)->dtype())) return nullptr;
  Value* normal =
      standardized(node.input(0), *axis, node.floatAttribute("epsilon", 1e-5F), builder);
  Value* scaled = builder.create(op::Mul, {normal, node.input(1)});
  return node.input(2) != nullptr ? builder.create(op::Add, {scaled, node.input(2)}) : scaled;
}

// An InstanceNormalization has a group for each channel.
Value* lowerChannelNormalization(const Node& node, Builder& builder) {
  Value* x = node.input(0);
  const bool hasGroups = node.is(op::GroupNormalization);
  // Before opset 21, the scale and the bias were per group.
  if (x->rank() < 3 || !isFloat(x->dtype()) || (hasGroups && builder.opset() < 21)) return nullptr;
  Value* grouped = hasGroups ? builder.reshape(x, {0, node.intAttribute("num_groups", 1), -1}) : x;
  Value* normal = standardized(grouped, 2, node.floatAttribute("epsilon", 1e-5F), builder);
  if (hasGroups) normal = reshapeTo(normal, builder.create(op::Shape, {x}), builder);
  Ints perChannel(*x->rank() - 1, 1);
  perChannel[0] = -1;
  Value* scaled = builder.create(op::Mul, {normal, builder.reshape(node.input(1), perChannel)});
  return builder.create(op::Add, {scaled, builder.reshape(node.input(2), perChannel)});
}

/// New axes in front come from broadcasting, and a Transpose puts them in their places.
Value* unsqueezeByExpansion(Value* x, const Ints& axes, Builder& builder) {
  const auto rank = static_cast<int64_t>(*x->rank() + axes.size());
  Ints permutation;
  for (int64_t axis = 0, added = 0; axis < rank; ++axis) {
    const bool isNew = std::ranges::binary_search(axes, axis);
    permutation.push_back(isNew ? added++ : std::ssize(axes) + axis - added);
  }
  return transposeIfNeeded(builder, builder.create(op::Expand, {x, builder.list(Ints(rank, 1))}),
                           permutation);
}

// Flatten, Squeeze and Unsqueeze are a Reshape, if a constant target says it for empty tensors too.
Value* lowerReshaping(const Node& node, Builder& builder) {
  Value* x = node.input(0);
  const Dims* shape = node.output()->shape();
  if (shape == nullptr || x->shape() == nullptr) return nullptr;
  if (const auto target = constantReshapeTarget(x->shape(), *shape);
      target && builder.has(op::Reshape))
    return builder.reshape(x, *target);
  if (node.is(op::Flatten)) {
    if (builder.opset() < 14) return nullptr;
    const int64_t rank = std::ssize(*x->shape());
    const int64_t axis = givenAxis(node) + (givenAxis(node) < 0 ? rank : 0);
    const auto sizeOf = [&](int64_t begin, int64_t end) {
      return begin < end
                 ? builder.reduce(op::ReduceProd, builder.dimensions(x, begin, end), {0}, true)
                 : builder.list({1});
    };
    Value* rows = sizeOf(0, axis);
    return reshapeTo(x, builder.concat({rows, sizeOf(axis, rank)}, 0), builder);
  }
  const std::optional<Ints> axes = axesOf(node);
  if (!axes) return nullptr;
  if (node.is(op::Unsqueeze))
    return builder.has(op::Expand) ? unsqueezeByExpansion(x, *axes, builder) : nullptr;
  for (auto axis = axes->rbegin(); axis != axes->rend(); ++axis)
    x = builder.create(op::Gather, {x, builder.scalar(DType::Int64, 0)}, {{"axis", *axis}});
  return x;
}

Value* asMatrix(Value* x, int64_t rowAxes, Builder& builder) {
  return builder.create(op::Flatten, {x}, {{"axis", rowAxes}});
}

/// A column with the row of `data`, flattened behind its first `depth` axes, for each index tuple.
Value* rowsNamedBy(Value* tuples, Value* data, int64_t depth, Builder& builder) {
  Value* sizes = builder.dimensions(data, 0, depth);
  tuples = builder.create(op::Mod, {tuples, sizes});  // Negative indices count from the end.
  Value* rows = builder.slice(tuples, {0}, {1}, {1});
  for (int64_t axis = 1; axis < depth; ++axis) {
    Value* earlier = builder.create(op::Mul, {rows, builder.slice(sizes, {axis}, {axis + 1}, {0})});
    rows = builder.create(op::Add, {earlier, builder.slice(tuples, {axis}, {axis + 1}, {1})});
  }
  return rows;
}

/// Each row of `matrix` looks for itself among `rows`, and takes that row of `updates`.
Value* scatterByLookup(Value* matrix, int64_t rowCount, Value* rows, Value* updates,
                       Builder& builder) {
  Ints numbers(rowCount);
  std::iota(numbers.begin(), numbers.end(), 0);
  Value* hits =
      builder.cast(builder.create(op::Equal, {rows, builder.list(numbers)}), DType::Float);
  Value* sources =
      builder.create(op::ArgMax, {hits}, {{"axis", int64_t{0}}, {"keepdims", int64_t{0}}});
  Value* isHit = builder.cast(builder.reduce(op::ReduceMax, hits, {0}, true), DType::Bool);
  Value* taken = builder.create(op::Gather, {updates, sources});
  return builder.create(op::Where, {builder.transpose(isHit, {1, 0}), taken, matrix});
}

// With the indexed axes flattened into one, ScatterND replaces whole rows of a matrix.
Value* lowerScatterND(const Node& node, Builder& builder) {
  Value* data = node.input(0);
  const Dims* indices = node.input(1)->shape();
  const int64_t depth = dimensionOf(node.input(1), -1).constant().value_or(0);
  if (depth < 1 || data->rank() < static_cast<size_t>(depth)) return nullptr;
  const int64_t listAxes = std::ssize(*indices) - 1;
  const Dim rowCount = product(std::span(*data->shape()).first(depth));
  const Dim comparisons = rowCount * product(std::span(*indices).first(listAxes));
  const bool looksUp = !builder.has(op::ScatterElements);
  if (looksUp && (node.stringAttribute("reduction", "none") != "none" || !rowCount.isConstant() ||
                  !comparisons.isPositive() || comparisons.upperBound() > kMostComparisons ||
                  !hasKernel(op::Where, data->dtype(), builder.opset()))) {
    return nullptr;
  }
  Value* matrix = asMatrix(data, depth, builder);
  Value* updates = asMatrix(node.input(2), listAxes, builder);
  Value* rows = rowsNamedBy(asMatrix(node.input(1), listAxes, builder), data, depth, builder);
  if (looksUp) {
    matrix = scatterByLookup(matrix, rowCount.offset(), rows, updates, builder);
  } else {
    Value* places = builder.create(op::Expand, {rows, builder.create(op::Shape, {updates})});
    matrix = builder.create(op::ScatterElements, {matrix, places, updates}, node.attributes());
  }
  return reshapeTo(matrix, builder.create(op::Shape, {data}), builder);
}

Value* lowerOnlyResult(const Node& node, Builder& builder) {
  switch (node.op()) {
    case op::Einsum:
      return fuse::spellOutEinsum(node, builder);
    case op::Flatten:
    case op::Squeeze:
    case op::Unsqueeze:
      return lowerReshaping(node, builder);
    case op::Gemm:
      return lowerGemm(node, builder);
    case op::GroupNormalization:
    case op::InstanceNormalization:
      return lowerChannelNormalization(node, builder);
    case op::IsNaN:
      return lowerIsNaN(node, builder);
    case op::LayerNormalization:
      return lowerLayerNormalization(node, builder);
    case op::ScatterND:
      return lowerScatterND(node, builder);
    case op::Softplus:
      return lowerSoftplus(node, builder);
    default:
      return nullptr;
  }
}

}  // namespace

std::optional<Values> applyLowering(const Node& node, Builder& builder) {
  if (builder.opset() < 7) return std::nullopt;
  if (node.is(op::Loop)) {
    const std::optional<int64_t> trips = cleanup::fixedTripsOf(node);
    const size_t mostTrips = kMostUnrolledNodes / (1 + node.subgraph("body")->nodeCount());
    if (!trips || std::cmp_greater(*trips, mostTrips)) return std::nullopt;
    return cleanup::unrollLoop(node, builder);
  }
  Value* result = node.outputCount() == 1 ? lowerOnlyResult(node, builder) : nullptr;
  return result != nullptr ? std::optional(Values{result}) : std::nullopt;
}

}  // namespace onnxopt::lower
