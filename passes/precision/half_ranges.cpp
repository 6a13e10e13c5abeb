#include "passes/precision/half_ranges.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops/operands.h"
#include "passes/framework/match.h"
#include "passes/precision/exact_values.h"

namespace onnxopt::precision {
namespace {

/// What a value's operators say of its size. A wide value keeps the nodes that make and read it in
/// float, until one brings it back into range.
enum class Width : uint8_t {
  Fits,
  /// Wide, though an activation times it fits: a position, a count, a reciprocal.
  Factor,
  /// A square, an exponential, a long sum, or a number beside a tiny epsilon.
  Wide,
};

/// A sum of more terms loses too many digits, and may overflow.
constexpr int64_t kMostHalfTerms = 64;
/// An activation times more than this may overflow.
constexpr float kLargestFactor = 256;
constexpr float kSmallestMask = 1000;

bool fitsHalf(float magnitude) {
  return magnitude == 0 || (magnitude >= kSmallestNormalHalf && magnitude <= kLargestHalf);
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
  constexpr std::array kBounded{Sin,  Cos,     Tanh, Sigmoid, HardSigmoid, Softsign,    Erf,
                                Atan, Softmax, Log,  Sign,    Hardmax,     ReduceLogSum};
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

class WidthAnalysis {
 public:
  WidthAnalysis(const Model& model, const Masks& masks, HalfWeights& weights, Holds& holds)
      : masks_(masks), weights_(weights), holds_(holds), widths_(model.valueIdLimit()) {}

  void visit(const Graph& graph) {
    for (const Node& node : graph.nodes()) visit(node);
  }

  std::vector<const Value*> unusable;

 private:
  using Widths = absl::InlinedVector<Width, 4>;

  void visit(const Node& node) {
    Widths operands;
    Width widest = hasWideAttribute(node) ? Width::Wide : Width::Fits;
    for (const Use& use : node.operands()) {
      operands.push_back(widthOf(use));
      widest = std::max(widest, operands.back());
    }
    const Width result =
        node.hasSubgraphs() ? visitSubgraphs(node, widest) : resultOf(node, operands, widest);
    if (std::max(widest, result) != Width::Fits || isWideWithin(node))
      holds_.raise(node, Hold::Arithmetic);
    // A small probability vanishes, and its logarithm would be infinite.
    const Node* source = node.is(Op::Log) ? node.input(0)->producer() : nullptr;
    if (source != nullptr && !isLayer(source->op())) holds_.raise(*source, Hold::Arithmetic);
    for (const Value* output : node.outputs()) {
      if (output != nullptr && (isFloat(output->dtype()) || !output->type.isTensor()))
        widths_[output->id()] = result;
    }
  }

  /// What a body returns, it may read on its next trip.
  Width visitSubgraphs(const Node& node, Width widest) {
    for (const Graph* subgraph : node.subgraphs()) {
      for (bool widened = true; widened;) {
        for (const Value* input : subgraph->inputs()) {
          if (isFloat(input->dtype()) || !input->type.isTensor()) widths_[input->id()] = widest;
        }
        visit(*subgraph);
        const Width before = widest;
        for (const Use& use : subgraph->returnNode().operands())
          widest = std::max(widest, widthOf(use));
        widened = widest != before && !subgraph->inputs().empty();
      }
    }
    return widest;
  }

  Width resultOf(const Node& node, const Widths& operands, Width widest) {
    using enum Op;
    if (boundsItsResult(node)) return Width::Fits;
    if (widest != Width::Wide && makesMask(node)) return Width::Fits;
    const auto isActivation = [&](size_t index) {
      return operands[index] == Width::Fits && isVariable(node.input(index));
    };
    switch (node.op()) {
      case Cast:
      case CastLike: {
        const DType from = node.input(0)->dtype();
        return from == DType::Float || isLossless(from, DType::Float16) ? operands[0]
                                                                        : Width::Factor;
      }
      case Range:
      case Reciprocal:
        return Width::Factor;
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
        return Width::Wide;
      case CumSum:
      case ReduceL1:
      case ReduceSum:
        return sumsManyTerms(node) ? Width::Wide : widest;
      case Pow: {
        const double exponent = scalarOf(node.input(1)).value_or(2);
        if (exponent < 0) return Width::Factor;
        return exponent > 1 ? Width::Wide : widest;
      }
      case Mul:
        if (squaredBy(&node) != nullptr) return Width::Wide;
        if (widest == Width::Factor && (isActivation(0) || isActivation(1))) return Width::Fits;
        return magnifies(node) ? Width::Wide : widest;
      case Div:
        if (!isVariable(node.input(1))) return magnifies(node) ? Width::Wide : widest;
        if (!isVariable(node.input(0)) || operands[0] == Width::Factor) return Width::Factor;
        // Dividing by a statistic is what normalizes.
        return operands[1] == Width::Wide ? Width::Fits : operands[0];
      case Add:
      case Sub:
        return widest == Width::Factor && (isActivation(0) || isActivation(1)) ? Width::Wide
                                                                               : widest;
      default:
        return widest;
    }
  }

  Width widthOf(const Use& use) {
    const Value* value = use.value();
    if (value == nullptr || isFloatParameter(use)) return Width::Fits;
    if (value->constant() == nullptr) return widths_[value->id()];
    if (value->dtype() != DType::Float) return Width::Fits;

    const Node& node = use.user();
    const Magnitudes magnitudes = magnitudesIn(value);
    const bool isWeight = isLargeWeight(value) || isLayer(node.op());
    if (value->constant()->isMissing() ||
        (!magnitudes.allFinite && isWeight && !masks_.isMask(use))) {
      holds_.raise(node, Hold::Everything);
      if (reported_.insert(value).second) unusable.push_back(value);
      return Width::Fits;
    }
    const bool divides = node.is(Op::Div) && use.index() == 1;
    // A bias may be all but zero. An epsilon is one number.
    const bool isFaintBias = (node.is(Op::Add) || node.is(Op::Sub)) && magnitudes.largest < 1 &&
                             magnitudes.smallest != magnitudes.largest;
    if (isFaintBias ||
        (fitsHalf(magnitudes.largest) && (!divides || fitsHalf(magnitudes.smallest))))
      return Width::Fits;
    holds_.raise(node, Hold::Everything);
    return Width::Wide;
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
  Holds& holds_;
  std::vector<Width> widths_;
  absl::flat_hash_set<const Value*> reported_;
};

}  // namespace

std::vector<const Value*> holdWideValues(const Model& model, const Masks& masks,
                                         HalfWeights& weights, Holds& holds) {
  WidthAnalysis analysis(model, masks, weights, holds);
  analysis.visit(model.graph());
  return std::move(analysis.unusable);
}

}  // namespace onnxopt::precision
