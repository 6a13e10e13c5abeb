#include "passes/consumers/consumer_faults.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "passes/consumers/dequantized_weights.h"
#include "passes/consumers/fault_patterns.h"
#include "passes/consumers/faulty_pairs.h"

namespace onnxopt {
namespace {

bool isOneOf(auto item, std::initializer_list<decltype(item)> items) {
  return std::ranges::find(items, item) != items.end();
}

bool lacksMovement(Op op, DType dtype, int64_t /*opset*/) {
  return (onlyCopies(op) || isRelayout(op)) && !isMovable(dtype);
}

bool lacksBFloat16(Op op, DType dtype, int64_t /*opset*/) {
  return dtype == DType::BFloat16 && isOneOf(op, {Op::Expand, Op::Gemm});
}

bool lacksActivation(Op op, DType dtype, int64_t /*opset*/) {
  using enum Op;
  return isOneOf(op, {Gelu, HardSigmoid, HardSwish, LeakyRelu, Mish, PRelu, Swish}) &&
         !isOneOf(dtype, {DType::Float, DType::Float16});
}

bool lacksAttention(Op op, DType dtype, int64_t /*opset*/) {
  return isOneOf(op, {Op::Attention, Op::RotaryEmbedding}) &&
         !isOneOf(dtype, {DType::Float, DType::Float16});
}

bool lacksClamp(Op op, DType dtype, int64_t opset) {
  using enum DType;
  return isOneOf(op, {Op::Clip, Op::Max, Op::Min}) && dtype != Float &&
         (opset < 12 || !isOneOf(dtype, {Double, Float16, Int32, Int64}));
}

bool lacksArithmetic(Op op, DType dtype, int64_t /*opset*/) {
  using enum Op;
  if (op == Gemm) return !isFloat(dtype);
  return isOneOf(op, {Greater, GreaterOrEqual, Less, LessOrEqual, MatMul, Where}) &&
         !isFloat(dtype) && !isOneOf(dtype, {DType::Int32, DType::Int64});
}

bool lacksNewerDefinition(Op op, DType /*dtype*/, int64_t opset) {
  using enum Op;
  if (isRandom(op) || isOneOf(op, {GlobalLpPool, MaxRoiPool, RoiAlign})) return opset >= 22;
  if (op == Swish) return opset >= 25;
  return opset >= 28 && isOneOf(op, {DequantizeLinear, QuantizeLinear, Optional, OptionalGetElement,
                                     OptionalHasElement});
}

bool lacksOlderDefinition(Op op, DType dtype, int64_t opset) {
  using enum DType;
  if (op == Op::GridSample) return dtype == Double && opset < 20;
  if (op == Op::Clip) return isOneOf(dtype, {Int16, UInt16}) && opset < 13;
  return dtype == BFloat16 && ((op == Op::IsNaN && opset < 20) || (op == Op::Pad && opset < 21));
}

/// Without a kernel the runtime inlines an operator's function body. It has one only from the opset
/// for which it was written, until an operator in it gets a new version.
bool lacksFunctionBody(Op op, DType dtype, int64_t opset) {
  using enum DType;
  if (isOneOf(op, {Op::LeakyRelu, Op::PRelu}))
    return (dtype == Double || isInteger(dtype)) && (opset < 16 || opset > 18);
  if (opset == 18) return false;
  if (op == Op::Relu) return dtype == Int64;
  if (op == Op::ReduceLogSumExp) return isOneOf(dtype, {BFloat16, UInt32, UInt64});
  return dtype == Double &&
         isOneOf(op, {Op::Elu, Op::HardSigmoid, Op::HardSwish, Op::Mish, Op::Selu, Op::Softplus,
                      Op::Softsign, Op::ThresholdedRelu});
}

constexpr std::string_view kOrt = "ONNX Runtime 1.26, 1.32";
constexpr std::string_view kOldOrt = "ONNX Runtime 1.26";
constexpr std::string_view kSeparated = "Kept apart.";
constexpr std::string_view kNotAdded = "No rule adds such a node.";
constexpr std::string_view kNotConverted = "`--opset` decomposes such a node, or refuses.";

constexpr auto kFaults = std::to_array<ConsumerFault>({
    // Missing kernels.
    {"moved-types", kOrt,
     "Gather, Slice, Unsqueeze and the like on strings, complex numbers, 4-bit types or 8-bit "
     "floats",
     "Most have no kernel. Of each block of strings, Gather copies only the first.", kNotAdded,
     lacksMovement},
    {"bfloat16", kOrt, "Expand or Gemm on bfloat16", "No kernel.", kNotAdded, lacksBFloat16},
    {"activation-types", kOrt,
     "Gelu, HardSigmoid, HardSwish, LeakyRelu, Mish, PRelu or Swish on other types than float and "
     "float16",
     "No kernel.", kNotAdded, lacksActivation},
    {"attention-types", kOrt, "Attention or RotaryEmbedding on other types than float and float16",
     "No kernel.", kNotAdded, lacksAttention},
    {"clamp-types", kOrt,
     "Clip, Min or Max on other types than float and, from opset 12, double, float16, int32 and "
     "int64",
     "Some have no kernel.", kNotAdded, lacksClamp},
    {"integer-types", kOrt,
     "Gemm on integers; MatMul, Where or an ordering on other integers than int32 and int64",
     "Some have no kernel.", kNotAdded, lacksArithmetic},
    {"newer-opsets", kOrt,
     "From opset 22, the random operators, GlobalLpPool, MaxRoiPool and RoiAlign; from opset 25, "
     "Swish; from opset 28, "
     "QuantizeLinear, DequantizeLinear and the Optional operators",
     "No kernel.", kNotConverted, lacksNewerDefinition},
    {"older-opsets", kOrt,
     "Before opset 13, Clip on 16-bit integers; before 20, GridSample on double and IsNaN on "
     "bfloat16; before 21, Pad on bfloat16",
     "No kernel.", kNotConverted, lacksOlderDefinition},
    {"function-bodies", "ONNX Runtime 1.32",
     "Outside opsets 16 to 18, LeakyRelu and PRelu on double or integers; outside opset 18, most "
     "other activations on double, Relu on int64, and ReduceLogSumExp on bfloat16 or unsigned "
     "integers",
     "No kernel, and no function body to run in its place.", kNotConverted, lacksFunctionBody},

    // Patterns that a rule would make, and so declines to.
    {"cast-before-bool", "ONNX Runtime 1.24", "A lossy Cast, then a Cast to bool",
     "The first is skipped, so 0.5 by way of int64 is true.",
     "`merge-casts` keeps the Cast between them.", faults::castsLossyCastToBool},
    {"empty-batch", kOrt, "MatMul of a batch of 1 and an empty batch", "An error.",
     "`bypass-expansion` keeps the Expand, unless it is of a bare matrix on the right.",
     faults::mayMultiplyEmptyBatch},
    {"zero-divisor", kOrt, "Integer Div or Mod by an initializer of the same graph that holds a 0",
     "The model is refused, even if nothing is ever divided.",
     "Divisors stay expanded, and constant ones are saved in the main graph.",
     faults::dividesIntegers},
    {"dimension-as-k", kOrt, "TopK whose K is a Gather of one dimension from a Shape",
     "It is taken for a scalar, and the model is refused.",
     "`reshape-indices` keeps the reshape between them.", faults::givesDimensionToTopK},
    {"empty-pool", kOrt, "A pool over an empty axis that only its own padding fills", "An error.",
     "`fuse-pad` keeps the Pad.", faults::poolsAxisThatPadFills},
    {"max-pool-of-nothing", kOrt, "A window of MaxPool that holds only -inf and NaN",
     "With padding of its own, the pool gives the lowest finite number.",
     "`fuse-pad` keeps the Pad."},
    {"norm-of-large-mean", kOldOrt,
     "LayerNormalization, also one that the runtime makes of the formula, of rows whose mean "
     "dwarfs "
     "their spread",
     "The variance is a difference of large squares: wrong numbers, or NaN.",
     "`fuse-layer-norm` keeps the subtraction of the mean. In older opsets `divide-by-root`, "
     "`fuse-mean` and `scale-after-normalizing` leave the formula.",
     faults::completesLayerNormFormula},
    {"recurrence-without-bias", kOrt, "LSTM, GRU or RNN without a bias",
     "Another kernel runs, which treats NaN differently.",
     "`drop-zero-inputs` keeps a bias of zeros."},
    {"overwritten-statistics", kOrt, "BatchNormalization in training mode",
     "Its mean and variance are updated in place, whoever else reads them.",
     "`merge-constants` does not share them.", faults::updatesStatistics},
    {"outer-quantized-weight", kOrt,
     "DequantizeLinear in a subgraph, of constants in an outer graph, then MatMul",
     "An outer weight or scale is refused, and an outer zero point is ignored.",
     "The subgraph gets copies of its own, which `--fold-limit` does not count.",
     dequantizesInnerWeight},
    {"constant-inner-if", "ONNX Runtime 1.32",
     "An If on a constant condition, in a subgraph that returns its constant result",
     "The output has no value.", "`prune-branches` removes such an If."},
    {"channel-gather", "OpenVINO 2026.5, ncnn 20261020",
     "A Gather that permutes channels, then Conv",
     "OpenVINO silently takes another order. ncnn has no such layer.",
     "`gather-blocks` and `gather-windows` leave the channels of a Conv.",
     faults::feedsConvolution},
    {"recurrence-without-final-state", "MNN 3.6",
     "LSTM, GRU or RNN without the outputs for its final state", "The converter crashes.",
     "`drop-unread-optional-outputs` keeps them."},
    {"gru-without-state", "OpenCV 5.1", "GRU without an initial state, on a dynamic batch",
     "An error for more than one row.", "`drop-zero-inputs` keeps a state of zeros.",
     faults::hasDynamicBatch},
    {"half-rms-norm", "ONNX Runtime 1.26's float16 converter",
     "An RMS normalization that is decomposed with Div", "The converted model does not load.",
     "`divide-by-root` keeps a Reciprocal there.", faults::completesRmsNormByDivision},
    {"shape-range", "ONNX Runtime 1.26's `quant_pre_process`", "Shape with `start` or `end`",
     "They are ignored, and the tool fails.", "`slice-whole-shape` writes them as a Slice."},
    {"derived-size-names", "tract 0.23",
     "A dimension in `value_info` that is named like `min(a, b)`", "The model is refused.",
     "`--value-info safe` leaves them out."},
    {"buffers-by-name", "ONNX Runtime 1.32", "Axes of inputs that share a name and differ in size",
     "A buffer is reused for a value of another size, and the run fails.",
     "The results of the nodes that read those inputs are saved with names that keep the sizes "
     "apart. Where the runtime would replace such a node, as in float16, `work-around-faults` puts "
     "a Reshape before it."},
    {"sum-as-divisor", "tract 0.23", "Reshape with -1 beside a size such as `past + seq`",
     "The model is refused.", "Such a target stays computed."},
    {"weight-only-kernel", "ONNX Runtime 1.32",
     "DequantizeLinear of a constant, then MatMul with float activations",
     "It becomes MatMulNBits, which rounds the activations to 8 bits.",
     "`prepack` and `hoist-transpose` keep the node between them.", isTransposedForFloatProduct},
    {"row-scale-before-bias", "ONNX Runtime 1.32",
     "MatMulInteger, Cast, Mul by the product of row and column scales, then a constant bias",
     "The bias is added before the scales are applied.",
     "`--precision int8` applies the row scales in a Mul of their own."},
    {"attention-mask-shape", kOrt, "Attention whose mask broadcasts along the queries or the keys",
     "An error.", "`fuse-attention` expands the mask."},
    {"attention-lowest-mask", "ONNX Runtime 1.32",
     "Attention whose mask holds the lowest finite number in a whole row",
     "The row is zeros, not the mean of the values.",
     "`fuse-attention` moves the mask one step towards zero."},
    {"attention-hidden-row", kOrt, "Attention whose mask hides a whole row",
     "The row is zeros in 1.32. In 1.26 it is NaN, or with a bool mask the mean of the values.",
     "`fuse-attention` gives a float mask, and makes such rows NaN or zeros itself."},
    {"attention-causal-fill", kOrt, "Attention with `is_causal`",
     "Later keys get the lowest finite number, so a query whose scores are all -inf sees them.",
     "`fuse-attention` gives the mask instead."},
    {"attention-empty", kOrt, "Attention on an empty batch or sequence", "An error.",
     "Where a size may be 0, `fuse-attention` puts the operator into an If."},
    {"rotary-table-shape", kOrt, "RotaryEmbedding whose tables broadcast", "An error.",
     "`fuse-rotary-embedding` expands them."},

    // Pairs that any pass may bring together, by removing what stood between them.
    {"negative-range", kOrt, "Range with a bound that may be negative, then Gather",
     "They become a Slice, which counts that bound from the end.", kSeparated,
     faults::gathersByNegativeRange},
    {"half-batch-transpose", kOrt,
     "A float16 Transpose that moves the first axis among the last two, then MatMul with a "
     "constant",
     "A crash.", kSeparated, faults::multipliesHalfBatchTranspose},
    {"transpose-times-vector", kOrt, "Transpose of the last two axes, then MatMul by a vector",
     "Wrong numbers.", kSeparated, faults::multipliesTransposeByVector},
    {"repeated-quantization", kOrt,
     "DequantizeLinear of int32, of signed numbers without a zero point, or from opset 21 of int8; "
     "then a reshape, Transpose, Slice or MaxPool that no QuantizeLinear follows",
     "Negative values become 0, or the model is refused.", kSeparated,
     faults::movesOddlyDequantized},
    {"dequantized-clip-bound", kOrt, "Clip with a bound from DequantizeLinear, then QuantizeLinear",
     "The bound is quantized in place of the data.", kSeparated,
     faults::quantizesClipWithDequantizedBound},
    {"two-quantizers", kOrt, "Two pairs of QuantizeLinear and DequantizeLinear on different grids",
     "They become one pair on a third grid.",
     "The second moves between uint8 and int8, or where a layer reads it they are kept apart.",
     faults::joinsTwoQuantizers},
    {"integer-product-scales", kOrt,
     "MatMul of two DequantizeLinears of 8 bits, with scales along another axis than the columns "
     "of the second, or in blocks",
     "They become an integer MatMul that takes the scales for the columns': an error, or wrong "
     "numbers.",
     kSeparated, faults::multipliesOddScalesAsIntegers},
    {"shared-quantized-weight", kOrt,
     "The same as `outer-quantized-weight`, with a weight that has to stay in the main graph",
     "The model is refused.", kSeparated, faults::multipliesBySharedQuantizedWeight},
    {"inner-half-weight", "ONNX Runtime 1.32",
     "In a subgraph, DequantizeLinear of a constant to float16, then MatMul with float activations",
     "The result is all zeros.", kSeparated, faults::multipliesByInnerHalfWeight},
    {"one-computed-size", kOrt,
     "Reshape to a Concat of constants and one computed size, beside a copied dimension that "
     "may be 0",
     "The computed size becomes -1, which an empty tensor cannot resolve: an error.", kSeparated,
     faults::computesOneSizeBesideEmpty},
    {"unequal-splits", kOrt,
     "Two Splits of one value, without sizes, into different numbers of parts",
     "They are taken for the same node.", kSeparated, faults::splitsIntoOtherNumberOfParts},
    {"reciprocal-product", kOrt, "`(1 / a) * b` on integers, or where the 1 adds axes",
     "It becomes `b / a`.", kSeparated, faults::multipliesByOddReciprocal},
    {"relu-clip", kOrt, "Relu, then Clip, on other types than float and float16",
     "The model is refused.", kSeparated, faults::clipsReluOfOtherType},
    {"false-normalization", kOrt,
     "The formula of a normalization with another exponent than 2, a computed epsilon, the inverse "
     "quotient, or another difference than `x - mean(x)`",
     "It becomes the normalization all the same.", kSeparated, faults::dividesLikeNormalization},
    {"double-normalization", kOldOrt, "The formula of a layer or RMS normalization in double",
     "It becomes one kernel, which gives wrong numbers.", kSeparated, faults::normalizesDoubles},
    {"batch-norm-of-rows", kOldOrt,
     "MatMul, Reshape or Transpose, then BatchNormalization with as many channels as there were "
     "columns",
     "It is folded into the columns, though they are another axis.", kSeparated,
     faults::normalizesRowsOfMatMul},
    {"zero-pad-into-pool", kOldOrt,
     "Pad with zeros, then MaxPool, a pool with `ceil_mode`, or one whose window is no wider",
     "The Pad becomes the pool's own padding: wrong numbers, or the model is refused.", kSeparated,
     faults::poolsZeroPadding},
    {"padded-weight", "ONNX Runtime 1.32", "Pad, then Conv that reads the result as its weight",
     "The Pad is taken for that of the picture, and the model is refused.", kSeparated,
     faults::convolvesWithPaddedWeight},

    // Patterns that a consumer runs faster, as long as it recognizes them.
    {"decomposed-fusion", kOrt, "A decomposed Gelu or normalization that lacks its last steps",
     "It no longer becomes one kernel.", "`fold-input-scale` leaves those steps.",
     faults::completesDecomposedFusion},
    {"normalized-axis", kOrt, "A decomposed normalization along another axis than the last",
     "It does not become one kernel.", "`hoist-transpose` does not cross it.",
     faults::averagesRowsToNormalize},
    {"rotary-table-rank", "OpenVINO 2026.5",
     "A rotary embedding whose cosines and sines have fewer than four axes",
     "It does not become one kernel.", "`bypass-expansion` keeps their Unsqueeze.",
     faults::raisesRankOfRotaryTable},
    {"rotary-sign", "OpenVINO 2026.5", "A rotary embedding whose Neg has moved into the sines",
     "It does not become one kernel.", "`share-rotary-sign` is off by default."},
    {"skip-layer-norm", "ONNX Runtime 1.32",
     "A residual Add whose operands have fixed or named sizes, then a layer normalization",
     "They become SkipLayerNormalization, whose CPU kernel is several times slower.",
     "`work-around-faults` puts a Reshape between them, which copies nothing."},
    {"buffers-by-shape", "ONNX Runtime 1.32", "Named dimensions in `value_info`",
     "Each shape keeps buffers of its own, which leave the cache and slow a prefill down.",
     "`--value-info safe` leaves them out."},
    {"gelu-order", kOrt, "Gelu written as `x * (0.5 * gate)`", "It does not become one kernel.",
     "`reorder-gelu` halves `x` instead."},
    {"quantized-group", kOrt, "DequantizeLinear, an operator and QuantizeLinear, rearranged",
     "They no longer become an integer kernel, or the weight is widened to float.",
     "Rules leave such groups, and do not fold the DequantizeLinear of a weight."},
});

/// Whether any entry with a test of this kind answers yes.
template <typename Test>
bool anyFault(const auto&... arguments) {
  return std::ranges::any_of(kFaults, [&](const ConsumerFault& fault) {
    const Test* test = std::get_if<Test>(&fault.test);
    return test != nullptr && (*test)(arguments...);
  });
}

}  // namespace

std::span<const ConsumerFault> consumerFaults() { return kFaults; }

bool hasKernel(Op op, DType dtype, int64_t opset) {
  return !anyFault<ConsumerFault::LacksKernel>(op, dtype, opset);
}

bool losesKernel(Op op, DType dtype, int64_t from, int64_t to) {
  return std::ranges::any_of(kFaults, [&](const ConsumerFault& fault) {
    const auto* lacks = std::get_if<ConsumerFault::LacksKernel>(&fault.test);
    return lacks != nullptr && !(*lacks)(op, dtype, from) && (*lacks)(op, dtype, to);
  });
}

bool isMovable(DType dtype) { return isFloat(dtype) || isInteger(dtype) || dtype == DType::Bool; }

bool risksFault(std::string_view name, const Node& node) {
  const auto* fault = std::ranges::find(kFaults, name, &ConsumerFault::name);
  if (fault == kFaults.end()) throw std::logic_error("no consumer fault " + std::string(name));
  return std::get<ConsumerFault::NodePredicate>(fault->test)(node);
}

bool mustStayApart(const Value& value, const Use& use) {
  constexpr int kMostSteps = 8;
  const Value* source = &value;
  // A runtime optimizes each graph by itself.
  for (int step = 0; step < kMostSteps && source->graph() == &use.user().graph(); ++step) {
    if (anyFault<ConsumerFault::EdgePredicate>(*source, use)) return true;
    source = faults::passedThroughTo(*source);
    if (source == nullptr) break;
  }
  return false;
}

}  // namespace onnxopt
