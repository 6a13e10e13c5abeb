#include "passes/consumers/fault_patterns.h"

#include <algorithm>
#include <array>

#include "ir/ops/operands.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"

namespace onnxopt::faults {
namespace {

bool isProducedBy(const Value* value, Op op) {
  return value->producer() != nullptr && value->producer()->opName().op == op;
}

/// Whether an operand of the binary `node` comes from an `op` that satisfies `test`.
template <typename Test>
bool hasOperand(const Node& node, Op op, Test test) {
  return std::ranges::any_of(node.operands(), [&](const Use& use) {
    const Node* producer = use.value() != nullptr ? use.value()->producerIf(op) : nullptr;
    return producer != nullptr && test(*producer);
  });
}

bool scalesNormalized(const Node& mul) {
  const auto normalizes = [](const Node& div) { return isProducedBy(div.input(1), Op::Sqrt); };
  return hasOperand(mul, Op::Div, normalizes);
}

bool halvesGelu(const Node& mul) {
  const auto isGate = [](const Node& add) {
    return std::ranges::any_of(add.operands(), [](const Use& use) {
      return use.value() != nullptr &&
             (isProducedBy(use.value(), Op::Erf) || isProducedBy(use.value(), Op::Tanh));
    });
  };
  return hasOperand(mul, Op::Mul,
                    [&](const Node& gated) { return hasOperand(gated, Op::Add, isGate); });
}

bool reachesConvolution(const Value* value, int steps) {
  return mayBeReadBy(value, [&](const Node& reader) {
    if (reader.opName().op == Op::Conv) return true;
    const bool keepsChannels =
        isRelayout(reader.op()) || isReshaping(reader.op()) || isElementwise(reader.op());
    return steps > 0 && keepsChannels && reader.outputCount() <= kMostSiblings &&
           std::ranges::any_of(reader.outputs(), [&](const Value* output) {
             return reachesConvolution(output, steps - 1);
           });
  });
}

bool squaresDifference(const Node& node) {
  return node.is(Op::Pow) && isProducedBy(node.input(0), Op::Sub);
}

/// Whether `node` is one of the steps from Pow(x - mean) to the factor that normalizes.
bool followsSquaredDifference(const Node* node, int steps) {
  using enum Op;
  constexpr std::array kSteps = {Add, Div, Mul, Reciprocal, ReduceMean, ReduceSum, Sqrt};
  if (node == nullptr) return false;
  if (squaresDifference(*node)) return true;
  return steps > 0 && std::ranges::count(kSteps, node->op()) > 0 &&
         std::ranges::any_of(node->operands(), [&](const Use& use) {
           return use.value() != nullptr &&
                  followsSquaredDifference(use.value()->producer(), steps - 1);
         });
}

}  // namespace

bool castsLossyCastToBool(const Node& cast) {
  const Node* skipped = cast.input(0)->producerIf(Op::Cast);
  const Node* earlier = skipped != nullptr ? skipped->input(0)->producerIf(Op::Cast) : nullptr;
  return earlier != nullptr && cast.output()->dtype() == DType::Bool &&
         !isLossless(earlier->input(0)->dtype(), earlier->output()->dtype());
}

bool mayMultiplyEmptyBatch(const Node& matMul) {
  const Dims* shape = matMul.output()->shape();
  return shape == nullptr ||
         (shape->size() > 2 && !product(std::span(*shape).first(shape->size() - 2)).isPositive());
}

bool dividesIntegers(const Node& node) {
  const Op op = node.opName().op;
  return (op == Op::Div || op == Op::Mod) && !isFloat(node.input(1)->dtype());
}

bool givesDimensionToTopK(const Node& reshape) {
  const Node* gather = reshape.input(0)->producerIf(Op::Gather);
  return gather != nullptr && isProducedBy(gather->input(0), Op::Shape) &&
         mayBeReadBy(reshape.output(),
                     [](const Node& reader) { return reader.opName().op == Op::TopK; });
}

bool poolsAxisThatPadFills(const Node& pool) {
  const Node* transpose = pool.input(0)->producerIf(Op::Transpose);
  const Node* pad = (transpose != nullptr ? *transpose : pool).input(0)->producerIf(Op::Pad);
  if (pad == nullptr) return false;
  const auto axes = transpose != nullptr ? permutationOf(*transpose)
                                         : identityOf(pad->input(0)->rank().value_or(0));
  if (!axes || axes->size() < 2) return true;
  for (const int64_t axis : std::span(*axes).subspan(2)) {
    const Dim size = dimensionOf(pad->input(0), axis);
    if (!size.isPositive() && size != dimensionOf(pad->output(), axis)) return true;
  }
  return false;
}

bool hasDynamicBatch(const Node& recurrence) {
  const int64_t batchAxis = recurrence.intAttribute("layout", 0) == 0 ? 1 : 0;
  return !dimensionOf(recurrence.input(0), batchAxis).isConstant();
}

bool feedsConvolution(const Node& node) { return reachesConvolution(node.output(), 2); }

bool completesRmsNormByDivision(const Node& mul) {
  // ONNX Runtime makes a division of Div(1, root) and Mul by itself, but not of Reciprocal.
  return hasOperand(mul, Op::Reciprocal, [](const Node& reciprocal) {
    const auto root = rootOfMeanPowerOf(reciprocal.input(0));
    return root && !(root->isRootMeanSquare() && isProducedBy(root->base, Op::Sub));
  });
}

bool completesLayerNormFormula(const Node& node) {
  constexpr int kMostSteps = 7;
  // From this opset, fuse-layer-norm takes the formula before the runtime sees it.
  if (node.model().opset() >= firstOpset(Op::LayerNormalization)) return false;
  return followsSquaredDifference(&node, kMostSteps) ||
         mayBeReadBy(node.output(), [](const Node& reader) {
           return reader.is(Op::Sub) && mayBeReadBy(reader.output(), squaresDifference);
         });
}

bool raisesRankOfRotaryTable(const Node& reshape) {
  constexpr int kMostSteps = 3;
  if (!isReshaping(reshape.op()) || reshape.output()->rank() != 4) return false;
  const Node* node = reshape.input(0)->producer();
  for (int step = 0; step < kMostSteps && node != nullptr; ++step) {
    if (node->is(Op::Cos) || node->is(Op::Sin)) return true;
    const bool scales = node->is(Op::Cast) || node->is(Op::Mul);
    node = scales ? node->input(0)->producer() : nullptr;
  }
  return false;
}

bool averagesRowsToNormalize(const Node& node) {
  if (!node.is(Op::ReduceMean) || node.intAttribute("keepdims", 1) == 0) return false;
  const auto axes = axesOf(node);
  return axes && *axes == Ints{std::ssize(*node.input(0)->shape()) - 1} &&
         (isProducedBy(node.input(0), Op::Pow) ||
          mayBeReadBy(node.output(), [](const Node& reader) { return reader.is(Op::Sub); }));
}

bool updatesStatistics(const Node& node) {
  return node.opName().op == Op::BatchNormalization && node.outputCount() > 1;
}

bool completesDecomposedFusion(const Node& node) {
  if (node.is(Op::Add)) return hasOperand(node, Op::Mul, scalesNormalized);
  return node.is(Op::Mul) && (scalesNormalized(node) || halvesGelu(node));
}

}  // namespace onnxopt::faults
