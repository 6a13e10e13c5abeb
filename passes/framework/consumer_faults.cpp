#include "passes/framework/consumer_faults.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "passes/framework/dequantized_weights.h"
#include "passes/framework/fault_patterns.h"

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
  return isOneOf(op, {Gelu, HardSigmoid, HardSwish, LeakyRelu, Mish, Swish}) &&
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

constexpr std::string_view kOrt = "ONNX Runtime 1.26, 1.32";
constexpr std::string_view kNotAdded = "No rule adds such a node.";

constexpr auto kFaults = std::to_array<ConsumerFault>({
    // Missing kernels.
    {"moved-types", kOrt,
     "Gather, Slice, Unsqueeze and the like on strings, complex numbers, 4-bit types or 8-bit "
     "floats",
     "Most have no kernel. Of each block of strings, Gather copies only the first.", kNotAdded,
     lacksMovement},
    {"bfloat16", kOrt, "Expand or Gemm on bfloat16", "No kernel.", kNotAdded, lacksBFloat16},
    {"activation-types", kOrt,
     "Gelu, HardSigmoid, HardSwish, LeakyRelu, Mish or Swish on other types than float and float16",
     "No kernel.", kNotAdded, lacksActivation},
    {"clamp-types", kOrt,
     "Clip, Min or Max on other types than float and, from opset 12, double, float16, int32 and "
     "int64",
     "Some have no kernel.", kNotAdded, lacksClamp},
    {"integer-types", kOrt,
     "Gemm on integers; MatMul, Where or an ordering on other integers than int32 and int64",
     "Some have no kernel.", kNotAdded, lacksArithmetic},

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

    // Patterns that a consumer runs faster, as long as it recognizes them.
    {"spelled-out-fusion", kOrt, "A spelled-out Gelu or normalization that lacks its last steps",
     "It no longer becomes one kernel.", "`fold-input-scale` leaves those steps.",
     faults::completesSpelledOutFusion},
    {"gelu-order", kOrt, "Gelu spelled as `x * (0.5 * gate)`", "It does not become one kernel.",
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

bool isMovable(DType dtype) { return isFloat(dtype) || isInteger(dtype) || dtype == DType::Bool; }

bool risksFault(std::string_view name, const Node& node) {
  const auto* fault = std::ranges::find(kFaults, name, &ConsumerFault::name);
  if (fault == kFaults.end()) throw std::logic_error("no consumer fault " + std::string(name));
  return std::get<ConsumerFault::Threatens>(fault->test)(node);
}

bool mustStayApart(const Value& value, const Use& use) {
  return value.producer() != nullptr && anyFault<ConsumerFault::Joins>(value, use);
}

}  // namespace onnxopt
