#include <numeric>

#include "ir/ops/operands.h"
#include "passes/lower/decompositions.h"

namespace onnxopt::lower {
namespace {

Ints axesBetween(int64_t begin, int64_t end) {
  Ints axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

struct Moments {
  Value* mean;
  Value* centered;
  Value* variance;
};

/// ONNX's bodies take the variance as a difference of squares, which cancels for a large mean.
Moments momentsOf(Value* x, const Ints& axes, Decomposer& builder) {
  Value* mean = builder.reduce(Op::ReduceMean, x, axes, true);
  Value* centered = builder.sub(x, mean);
  return {mean, centered,
          builder.reduce(Op::ReduceMean, builder.mul(centered, centered), axes, true)};
}

Value* deviationOf(Value* variance, const Node& norm, Decomposer& builder) {
  Value* epsilon = builder.like(variance, norm.floatAttribute("epsilon", 1e-5F));
  return builder.create(Op::Sqrt, {builder.add(variance, epsilon)});
}

/// Applies `reduction` to the axes that `node` reduces.
Value* reduceLike(const Node& node, Op reduction, Value* x, bool keepDims, Decomposer& builder) {
  const std::optional<Ints> axes = listOperand(node, "axes", 1);
  const int64_t skipsIfEmpty = node.intAttribute("noop_with_empty_axes", 0);
  if (!axes) {
    return builder.create(
        reduction, {x, node.input(1)},
        {{"keepdims", int64_t{keepDims}}, {"noop_with_empty_axes", skipsIfEmpty}});
  }
  return axes->empty() && skipsIfEmpty != 0 ? x : builder.reduce(reduction, x, *axes, keepDims);
}

// Exp is taken of the distance to the maximum, where it neither overflows nor vanishes. That
// maximum is kept finite, as the distance between two infinities is NaN.
Value* logSumExp(const Node& node, Value* x, bool keepDims, Decomposer& builder) {
  const double largest = largestFiniteOf(x->dtype());
  Value* peak = reduceLike(node, Op::ReduceMax, x, true, builder);
  peak = builder.create(Op::Max, {peak, builder.like(x, -largest)});
  peak = builder.create(Op::Min, {peak, builder.like(x, largest)});
  Value* terms = builder.create(Op::Exp, {builder.sub(x, peak)});
  Value* sum = reduceLike(node, Op::ReduceSum, terms, keepDims, builder);
  if (!keepDims) peak = reduceLike(node, Op::ReduceMax, peak, false, builder);
  return builder.add(builder.create(Op::Log, {sum}), peak);
}

}  // namespace

// An InstanceNormalization has a group for each channel.
Values decomposeChannelNormalization(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  const bool hasGroups = node.is(Op::GroupNormalization);
  if (x->rank() < 2 || !isFloat(x->dtype())) return {};
  const int64_t rank = std::ssize(*x->shape());
  Value* grouped = x;
  if (hasGroups) {
    Value* groups = builder.list({node.intAttribute("num_groups", 1)});
    Values sizes{builder.dimensions(x, 0, 1), groups,
                 builder.div(builder.dimensions(x, 1, 2), groups)};
    if (rank > 2) sizes.push_back(builder.dimensions(x, 2, rank));
    grouped = builder.reshapeTo(x, builder.concat(sizes, 0));
  } else if (rank < 3) {
    return {};
  }
  const int64_t groupedRank = rank + (hasGroups ? 1 : 0);
  const Moments moments = momentsOf(grouped, axesBetween(2, groupedRank), builder);
  Value* result = builder.div(moments.centered, deviationOf(moments.variance, node, builder));
  const auto ungroup = [&] { result = builder.reshapeTo(result, builder.create(Op::Shape, {x})); };
  // Before opset 21, the scale and the bias are per group.
  const bool scalesGroups = hasGroups && builder.opset() < 21;
  if (hasGroups && !scalesGroups) ungroup();
  Ints column((scalesGroups ? groupedRank : rank) - 1, 1);
  column[0] = -1;
  result = builder.mul(result, builder.reshape(node.input(1), column));
  result = builder.add(result, builder.reshape(node.input(2), column));
  if (scalesGroups) ungroup();
  return {result};
}

Values decomposeGlobalLpPool(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (x->rank() < 3 || !isFloat(x->dtype())) return {};
  const Ints axes = axesBetween(2, std::ssize(*x->shape()));
  const auto power = static_cast<double>(node.intAttribute("p", 2));
  if (power == 1 || power == 2)
    return {builder.reduce(power == 1 ? Op::ReduceL1 : Op::ReduceL2, x, axes, true)};
  Value* terms = builder.create(Op::Pow, {builder.create(Op::Abs, {x}), builder.like(x, power)});
  Value* sum = builder.reduce(Op::ReduceSum, terms, axes, true);
  return {builder.create(Op::Pow, {sum, builder.like(x, 1 / power)})};
}

// Also RMSNormalization, whose body computes doubles in float.
Values decomposeLayerNormalization(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  const std::optional<size_t> first = axisOf(node);
  if (!isFloat(x->dtype()) || (!first && (x->rank() || givenAxis(node) >= 0))) return {};
  // ONNX Runtime overlooks negative axes on an empty tensor, so they are the second choice.
  const Ints axes = first ? axesBetween(static_cast<int64_t>(*first), std::ssize(*x->shape()))
                          : axesBetween(givenAxis(node), 0);
  const Moments moments =
      node.is(Op::RMSNormalization)
          ? Moments{nullptr, x, builder.reduce(Op::ReduceMean, builder.mul(x, x), axes, true)}
          : momentsOf(x, axes, builder);
  Value* deviation = deviationOf(moments.variance, node, builder);
  Value* scale = node.input(1);
  Value* result = builder.div(moments.centered, deviation);
  if (isFloat(scale->dtype())) result = builder.castIfNeeded(result, scale->dtype());
  result = builder.mul(result, scale);
  if (node.input(2) != nullptr) result = builder.add(result, node.input(2));
  if (node.outputCount() == 1 || moments.mean == nullptr) return {result};
  const auto stashed = static_cast<DType>(node.intAttribute("stash_type", 1));
  return {result, builder.castIfNeeded(moments.mean, stashed),
          builder.castIfNeeded(builder.create(Op::Reciprocal, {deviation}), stashed)};
}

Values decomposeMeanVarianceNormalization(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (!isFloat(x->dtype())) return {};
  const auto* axes = node.attribute<Ints>("axes");
  const Moments moments = momentsOf(x, axes != nullptr ? *axes : Ints{0, 2, 3}, builder);
  Value* deviation = builder.create(Op::Sqrt, {moments.variance});
  return {builder.div(moments.centered, builder.add(deviation, builder.like(x, 1e-9)))};
}

Values decomposeReduction(const Node& node, Decomposer& builder) {
  const DType dtype = node.input(0)->dtype();
  // Of integers, ReduceLogSumExp rounds at each step in ways that no opset has defined.
  if (node.is(Op::ReduceLogSumExp) ? !isFloat(dtype) : !isNumeric(dtype)) return {};
  const bool staysWhole = node.is(Op::ReduceL1) || node.is(Op::ReduceSumSquare);
  Value* x =
      builder.castIfNeeded(node.input(0), isFloat(dtype) || staysWhole ? dtype : DType::Double);
  const bool keepDims = node.intAttribute("keepdims", 1) != 0;
  const auto sum = [&](Value* terms) {
    return reduceLike(node, Op::ReduceSum, terms, keepDims, builder);
  };
  const auto result = [&] {
    switch (node.op()) {
      case Op::ReduceL1:
        return sum(builder.create(Op::Abs, {x}));
      case Op::ReduceL2:
        return builder.create(Op::Sqrt, {sum(builder.mul(x, x))});
      case Op::ReduceLogSum:
        return builder.create(Op::Log, {sum(x)});
      case Op::ReduceLogSumExp:
        return logSumExp(node, x, keepDims, builder);
      default:
        return sum(builder.mul(x, x));
    }
  };
  return {builder.castIfNeeded(result(), dtype)};
}

}  // namespace onnxopt::lower
