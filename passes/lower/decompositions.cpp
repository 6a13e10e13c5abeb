#include "passes/lower/decompositions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "passes/cleanup/loops.h"
#include "passes/fuse/einsum.h"
#include "passes/lower/function_bodies.h"

namespace onnxopt::lower {
namespace {

constexpr size_t kMostUnrolledNodes = 4096;

Values decomposeEinsum(const Node& node, Decomposer& builder) {
  return {fuse::decomposeEinsum(node, builder)};
}

Values decomposeLoop(const Node& node, Decomposer& builder) {
  const std::optional<int64_t> trips = cleanup::fixedTripsOf(node);
  const size_t mostTrips = kMostUnrolledNodes / (1 + node.subgraph("body")->nodeCount());
  if (!trips || std::cmp_greater(*trips, mostTrips)) return {};
  return cleanup::unrollLoop(node, builder);
}

struct DecompositionRow {
  Op op;
  Decomposition build;
  /// The first opset that has the operators which it builds.
  int64_t minOpset = 7;
};

/// For the operators that ONNX defines by no function, or by one that is wrong on some inputs.
constexpr auto kDecompositions = std::to_array<DecompositionRow>({
    {Op::AffineGrid, decomposeAffineGrid},
    {Op::Attention, decomposeAttention},
    {Op::CastLike, decomposeCastLike},
    {Op::Clip, decomposeClip, 9},
    {Op::DynamicQuantizeLinear, decomposeDynamicQuantization},
    {Op::Einsum, decomposeEinsum},
    {Op::Flatten, decomposeReshaping},
    {Op::Gemm, decomposeGemm},
    {Op::GlobalLpPool, decomposeGlobalLpPool},
    {Op::GridSample, decomposeGridSample},
    {Op::GroupNormalization, decomposeChannelNormalization},
    {Op::InstanceNormalization, decomposeChannelNormalization},
    {Op::IsNaN, decomposeIsNaN},
    {Op::LayerNormalization, decomposeLayerNormalization},
    {Op::Loop, decomposeLoop},
    {Op::Max, decomposeExtremum, 9},
    {Op::MeanVarianceNormalization, decomposeMeanVarianceNormalization},
    {Op::Min, decomposeExtremum, 9},
    {Op::RMSNormalization, decomposeLayerNormalization},
    {Op::ReduceL1, decomposeReduction},
    {Op::ReduceL2, decomposeReduction},
    {Op::ReduceLogSum, decomposeReduction},
    {Op::ReduceLogSumExp, decomposeReduction, 8},
    {Op::ReduceSumSquare, decomposeReduction},
    {Op::Relu, decomposeRelu, 8},
    {Op::RotaryEmbedding, decomposeRotaryEmbedding},
    {Op::ScatterND, decomposeScatterND},
    {Op::Softplus, decomposeSoftplus},
    {Op::Split, decomposeSplit},
    {Op::Squeeze, decomposeReshaping},
    {Op::Trilu, decomposeTrilu},
    {Op::Unsqueeze, decomposeReshaping},
});

const DecompositionRow* rowOf(Op op) {
  const auto* row = std::ranges::find(kDecompositions, op, &DecompositionRow::op);
  return row != kDecompositions.end() ? row : nullptr;
}

bool isHalf(DType dtype) { return isFloat(dtype) && bitWidth(dtype) == 16; }

/// Whether its integer result, cut to the narrow type, does not depend on the width.
bool isExactWhenWidened(Op op) {
  using enum Op;
  constexpr std::array kOps{Add,  ArgMax,    ArgMin, Clip, Div,   GreaterOrEqual, LessOrEqual,
                            Max,  Min,       Mul,    Pad,  PRelu, ReduceMax,      ReduceMin,
                            Relu, ScatterND, Shrink, Sub,  Trilu};
  return std::ranges::count(kOps, op) > 0;
}

/// Undefined if there is none that all runtimes compute in.
DType widerType(DType dtype, Op op) {
  if (isHalf(dtype)) return DType::Float;
  if (!isExactWhenWidened(op)) return DType::Undefined;
  if (dtype == DType::UInt32) return DType::Int64;
  const bool isNarrow = dtype == DType::Bool || (isInteger(dtype) && bitWidth(dtype) < 32);
  return isNarrow ? DType::Int32 : DType::Undefined;
}

/// Whether the steps of a decomposition would overflow or cancel in 16 bits, or are float only.
bool needsFloat(Op op) {
  using enum Op;
  constexpr std::array kOps{AffineGrid,
                            Celu,
                            GlobalLpPool,
                            GridSample,
                            GroupNormalization,
                            InstanceNormalization,
                            LayerNormalization,
                            LogSoftmax,
                            MeanVarianceNormalization,
                            RMSNormalization,
                            Softmax,
                            Softplus};
  return isReduction(op) || std::ranges::count(kOps, op) > 0;
}

}  // namespace

Values widen(const Node& node, Decomposer& builder) {
  const auto takesAnyType = [](Op op) {
    return op == Op::Cast || op == Op::CastLike || op == Op::BitCast;
  };
  if (node.hasSubgraphs() || takesAnyType(node.op())) return {};
  Values inputs = node.inputs();
  bool isWidened = false;
  for (Value*& input : inputs) {
    // Integer operands of another type than the first are indices or sizes.
    if (input == nullptr || (!isFloat(input->dtype()) && input->dtype() != node.input(0)->dtype()))
      continue;
    const DType wide = widerType(input->dtype(), node.op());
    if (wide == DType::Undefined) continue;
    input = builder.cast(input, wide);
    isWidened = true;
  }
  if (!isWidened) return {};
  Values results;
  for (Value* result : builder.createLike(node, inputs).outputs()) {
    const DType dtype =
        result != nullptr ? node.output(result->index())->dtype() : DType::Undefined;
    if (dtype == DType::Bool && result->dtype() != dtype) {
      // The maximum of no elements is negative, and stands for false.
      result = builder.less(builder.like(result, 0), result);
    } else if (dtype != DType::Undefined) {
      if (isReduction(node.op()) && builder.opset() >= 12 && isSignedInteger(dtype)) {
        // Of no elements it gives a limit of the wide type, which would wrap.
        const double limit = std::ldexp(1, bitWidth(dtype) - 1);
        result = builder.create(
            Op::Clip, {result, builder.like(result, -limit), builder.like(result, limit - 1)});
      }
      result = builder.castIfNeeded(result, dtype);
    }
    results.push_back(result);
  }
  return results;
}

Values decompose(Node& node, Decomposer& builder) {
  const DecompositionRow* row = rowOf(node.op());
  if (builder.opset() < (row != nullptr ? row->minOpset : 7)) return {};
  if (const Value* x = node.input(0);
      x != nullptr && (!isFloat(x->dtype()) || needsFloat(node.op()))) {
    if (Values widened = widen(node, builder); succeeded(widened)) return widened;
  }
  return row != nullptr ? row->build(node, builder) : expandFunctionBody(node);
}

}  // namespace onnxopt::lower
