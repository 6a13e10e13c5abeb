#include "passes/precision/overflow_risks.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops/operands.h"
#include "ir/tensor/mask_thresholds.h"
#include "passes/framework/match.h"
#include "passes/precision/exact_values.h"
#include "passes/precision/masks.h"

namespace onnxopt::precision {
namespace {

/// What a value's operators say of its size. A value at risk keeps the nodes that make and read
/// it in float, until one brings it back into range.
enum class OverflowRisk : uint8_t {
  None,
  /// May overflow, though an activation times it fits: a position, a count, a reciprocal.
  Factor,
  /// A square, an exponential, a long sum, or a number beside a tiny epsilon.
  High,
};

/// A sum of more terms loses too many digits, and may overflow.
constexpr int64_t kMostHalfTerms = 64;
/// An activation times more than this may overflow.
constexpr float kLargestFactor = 256;

bool fitsHalf(float magnitude) {
  return magnitude == 0 || (magnitude >= kSmallestNormalHalf && magnitude <= kLargestHalf);
}

/// Whether float16 makes a whole number of a scalar that is none. Such a bound or offset, as 0.9999
/// in front of Atanh, is there to keep a value off a pole.
bool roundsOntoInteger(const Value* constant) {
  // From here on every float16 is whole.
  constexpr double kLargestFraction = 1024;
  const double number = scalarOf(constant).value_or(0);
  if (!(std::abs(number) < kLargestFraction) || number == std::round(number)) return false;
  const double half = *Tensor::scalar(DType::Float16, number)->uniformValue();
  return half == std::round(half);
}

bool sumsManyTerms(const Node& node) {
  std::optional<Ints> axes;
  if (isReduction(node.op())) {
    axes = axesOf(node);
  } else if (const auto axis = axisOf(node)) {
    axes = {static_cast<int64_t>(*axis)};
  }
  if (!axes) return true;
  double terms = 1;
  for (const int64_t axis : *axes)
    terms *= static_cast<double>(dimensionOf(node.input(0), axis).constant().value_or(INT64_MAX));
  return terms > kMostHalfTerms;
}

bool isVariable(const Value* value) { return value != nullptr && !value->isConstant(); }

/// Whether the result fits, whatever the operands are.
bool boundsItsResult(const Node& node) {
  using enum Op;
  constexpr std::array kBounded{Sin,     Cos, Tanh, Sigmoid, HardSigmoid,  Softsign, Erf,  Atan,
                                Softmax, Log, Sign, Hardmax, ReduceLogSum, Asin,     Acos, Atanh};
  // What follows a layer is an activation like any other.
  return std::ranges::count(kBounded, node.op()) > 0 || isNormalization(node) ||
         isWeightedLayer(node) || flowOf(node.op()) == Flow::Quantization;
}

/// Whether a kernel meets wide values on its way from operands that fit to a result that does.
bool isWideWithin(const Node& node) {
  using enum Op;
  switch (node.op()) {
    case LayerNormalization:
    case RMSNormalization:
      // These two take their statistics in the type that they are told.
      return node.intAttribute("stash_type", 1) != static_cast<int64_t>(DType::Float);
    case Div:
      return isVariable(node.input(1));
    case ReduceMean:
      return sumsManyTerms(node);
    case GlobalAveragePool:
    case GlobalLpPool:
    case LpPool:
    case Log:
    case Mish:
    case ReduceLogSum:
    case ReduceLogSumExp:
    case Softplus:
      return true;
    default:
      return isNormalization(node);
  }
}

class OverflowAnalysis {
 public:
  OverflowAnalysis(const Model& model, const Masks& masks, HalfWeights& weights, FloatNodes& kept)
      : masks_(masks), weights_(weights), kept_(kept), risks_(model.valueIdLimit()) {}

  void visit(const Graph& graph) {
    for (const Node& node : graph.nodes()) visit(node);
  }

  std::vector<const Value*> unusable;

 private:
  using Risks = absl::InlinedVector<OverflowRisk, 4>;

  void visit(const Node& node) {
    Risks operands;
    OverflowRisk worst = hasWideAttribute(node) ? OverflowRisk::High : OverflowRisk::None;
    for (const Use& use : node.operands()) {
      operands.push_back(riskOf(use));
      worst = std::max(worst, operands.back());
    }
    const OverflowRisk result =
        node.hasSubgraphs() ? visitSubgraphs(node, worst) : resultOf(node, operands, worst);
    if (std::max(worst, result) != OverflowRisk::None || isWideWithin(node))
      kept_.keep(node, KeepFloat::Arithmetic);
    // A small probability vanishes, and its logarithm would be infinite.
    const Node* source = node.is(Op::Log) ? node.input(0)->producer() : nullptr;
    if (source != nullptr && !isLayer(source->op())) kept_.keep(*source, KeepFloat::Arithmetic);
    for (const Value* output : node.outputs()) {
      if (output != nullptr && (isFloat(output->dtype()) || !output->type.isTensor()))
        risks_[output->id()] = result;
    }
  }

  /// What a body returns, it may read on its next trip.
  OverflowRisk visitSubgraphs(const Node& node, OverflowRisk worst) {
    for (const Graph* subgraph : node.subgraphs()) {
      for (bool worsened = true; worsened;) {
        for (const Value* input : subgraph->inputs()) {
          if (isFloat(input->dtype()) || !input->type.isTensor()) risks_[input->id()] = worst;
        }
        visit(*subgraph);
        const OverflowRisk before = worst;
        for (const Use& use : subgraph->returnNode().operands())
          worst = std::max(worst, riskOf(use));
        worsened = worst != before && !subgraph->inputs().empty();
      }
    }
    return worst;
  }

  OverflowRisk resultOf(const Node& node, const Risks& operands, OverflowRisk worst) {
    using enum Op;
    if (boundsItsResult(node)) return OverflowRisk::None;
    if (worst != OverflowRisk::High && makesMask(node)) return OverflowRisk::None;
    const auto isActivation = [&](size_t index) {
      return operands[index] == OverflowRisk::None && isVariable(node.input(index));
    };
    switch (node.op()) {
      case Cast:
      case CastLike: {
        const DType from = node.input(0)->dtype();
        return from == DType::Float || isLossless(from, DType::Float16) ? operands[0]
                                                                        : OverflowRisk::Factor;
      }
      case Range:
      case Reciprocal:
        return OverflowRisk::Factor;
      case Exp:
      case Sinh:
      case Cosh:
      case CumProd:
      case ReduceProd:
      case ReduceL2:
      case ReduceSumSquare:
      case DFT:
      case STFT:
      case Det:
        return OverflowRisk::High;
      case CumSum:
      case ReduceL1:
      case ReduceSum:
        return sumsManyTerms(node) ? OverflowRisk::High : worst;
      case Pow: {
        const double exponent = scalarOf(node.input(1)).value_or(2);
        if (exponent < 0) return OverflowRisk::Factor;
        return exponent > 1 ? OverflowRisk::High : worst;
      }
      case Mul:
        if (squaredBy(&node) != nullptr) return OverflowRisk::High;
        if (worst == OverflowRisk::Factor && (isActivation(0) || isActivation(1)))
          return OverflowRisk::None;
        return magnifies(node) ? OverflowRisk::High : worst;
      case Div:
        if (!isVariable(node.input(1))) return magnifies(node) ? OverflowRisk::High : worst;
        if (!isVariable(node.input(0)) || operands[0] == OverflowRisk::Factor)
          return OverflowRisk::Factor;
        // Dividing by a statistic is what normalizes.
        return operands[1] == OverflowRisk::High ? OverflowRisk::None : operands[0];
      case Add:
      case Sub:
        return worst == OverflowRisk::Factor && (isActivation(0) || isActivation(1))
                   ? OverflowRisk::High
                   : worst;
      default:
        return worst;
    }
  }

  OverflowRisk riskOf(const Use& use) {
    const Value* value = use.value();
    if (value == nullptr || isFloatParameter(use)) return OverflowRisk::None;
    if (value->constant() == nullptr) return risks_[value->id()];
    if (value->dtype() != DType::Float) return OverflowRisk::None;

    const Node& node = use.user();
    const Magnitudes magnitudes = magnitudesIn(value);
    const bool isWeight = isWorthRounding(value) || isLayer(node.op());
    if (value->constant()->isMissing() ||
        (!magnitudes.allFinite && isWeight && !masks_.isMask(use))) {
      kept_.keep(node, KeepFloat::Everything);
      if (reported_.insert(value).second) unusable.push_back(value);
      return OverflowRisk::None;
    }
    const bool divides = node.is(Op::Div) && use.index() == 1;
    // A bias may be all but zero. An epsilon is one number.
    const bool isFaintBias = (node.is(Op::Add) || node.is(Op::Sub)) && magnitudes.largest < 1 &&
                             magnitudes.smallest != magnitudes.largest;
    const bool fits = fitsHalf(magnitudes.largest) && (!divides || fitsHalf(magnitudes.smallest)) &&
                      !roundsOntoInteger(value);
    if (isFaintBias || fits) {
      // A tiny factor for one feature of the caller's data stands for a huge unit.
      if (scalesCallersData(use) && !fitsHalf(magnitudes.smallest))
        kept_.keep(node, KeepFloat::Everything);
      return OverflowRisk::None;
    }
    kept_.keep(node, KeepFloat::Everything);
    return OverflowRisk::High;
  }

  bool scalesCallersData(const Use& factor) const {
    if (!factor.user().is(Op::Mul)) return false;
    const Node* source = otherOperand(factor.user(), factor.value())->producer();
    return source == nullptr || !masks_.isActivation(*source);
  }

  /// All zero unless `value` is a Float constant with data.
  Magnitudes magnitudesIn(const Value* value) {
    const bool readable = value != nullptr && value->constant() != nullptr &&
                          value->dtype() == DType::Float && !value->constant()->isMissing();
    return readable ? weights_.magnitudes(value->constant()) : Magnitudes();
  }

  /// Whether a Mul or Div enlarges by a large constant.
  bool magnifies(const Node& node) {
    const Magnitudes second = magnitudesIn(node.input(1));
    if (node.is(Op::Div)) return second.smallest > 0 && second.smallest < 1 / kLargestFactor;
    return std::max(magnitudesIn(node.input(0)).largest, second.largest) > kLargestFactor;
  }

  /// Whether `node` turns ones and zeros, which may have been integers, into a mask.
  bool makesMask(const Node& node) {
    return (node.is(Op::Mul) || node.is(Op::Where)) &&
           std::ranges::any_of(node.operands(), [&](const Use& use) {
             const Magnitudes magnitudes = magnitudesIn(use.value());
             return (magnitudes.largest >= kSmallestMask || !magnitudes.allFinite) &&
                    masks_.isMask(use);
           });
  }

  bool hasWideAttribute(const Node& node) {
    return !isNormalization(node) &&
           std::ranges::any_of(node.attributes(), [&](const Attribute& attribute) {
             if (const auto* number = std::get_if<float>(&attribute.value))
               return std::isfinite(*number) && !fitsHalf(std::abs(*number));
             const auto* tensor = std::get_if<TensorPtr>(&attribute.value);
             return tensor != nullptr && (*tensor)->dtype() == DType::Float &&
                    ((*tensor)->isMissing() || !fitsHalf(weights_.magnitudes(*tensor).largest));
           });
  }

  const Masks& masks_;
  HalfWeights& weights_;
  FloatNodes& kept_;
  std::vector<OverflowRisk> risks_;
  absl::flat_hash_set<const Value*> reported_;
};

}  // namespace

std::vector<const Value*> keepOverflowRisks(const Model& model, HalfWeights& weights,
                                            FloatNodes& kept) {
  const Masks masks(model, kept);
  OverflowAnalysis analysis(model, masks, weights, kept);
  analysis.visit(model.graph());
  return std::move(analysis.unusable);
}

}  // namespace onnxopt::precision
