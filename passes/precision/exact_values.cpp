#include "passes/precision/exact_values.h"

#include <algorithm>
#include <array>
#include <utility>

#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"

namespace onnxopt::precision {
namespace {

/// Whether `value` may hold floats.
bool mayBeReal(const Value* value) {
  return value != nullptr && (isFloat(value->dtype()) || !value->type.isTensor());
}

bool isQuantizedPart(const Node& node) {
  const auto isNarrow = [](const Use& use) {
    const DType dtype = use.value() != nullptr ? use.value()->dtype() : DType::Undefined;
    return bitWidth(dtype) > 0 && bitWidth(dtype) <= 8 && dtype != DType::Bool;
  };
  return flowOf(node.op()) == Flow::Quantization || isInQuantizedGroup(node) ||
         ((isLayer(node.op()) || isContrib(node.op())) &&
          std::ranges::any_of(node.operands(), isNarrow));
}

/// Whether `node` scales integers that are quantized weights, or a product of such.
bool dequantizes(const Node& node) {
  return node.is(Op::Mul) && std::ranges::any_of(node.operands(), [](const Use& use) {
           const Node* cast = use.value()->producerIf(Op::Cast);
           if (cast == nullptr) return false;
           const Node* source = cast->input(0)->producer();
           return cast->input(0)->dtype() == DType::Int8 ||
                  (source != nullptr && isLayer(source->op()) && isQuantizedPart(*source));
         });
}

/// Whether `node` multiplies by a constant such as a camera's matrix, and so moves coordinates.
bool transformsCoordinates(const Node& node) {
  // Homogeneous coordinates in space.
  constexpr int64_t kLongestSide = 4;
  return isProduct(node.op()) && std::ranges::any_of(node.operands(), [](const Use& use) {
           const Value* factor = use.index() <= 1 ? use.value() : nullptr;
           if (factor == nullptr || factor->constant() == nullptr || factor->rank() < 2)
             return false;
           const Ints& dims = factor->constant()->dims();
           return std::ranges::max(std::span(dims).last(2)) <= kLongestSide;
         });
}

bool needsExactOperands(const Node& node) {
  using enum Op;
  switch (node.op()) {
    case Sin:
    case Cos:
    case Tan:
    case Floor:
    case Ceil:
    case Round:
    case Mod:
    case Equal:
    case Range:
    case OneHot:
    case QuantizeLinear:
    case DynamicQuantizeLinear:
      return true;
    case Cast:
      return node.output() != nullptr && isInteger(node.output()->dtype());
    default:
      return dequantizes(node) || transformsCoordinates(node);
  }
}

/// Follows values back to where they are made. A weighted layer or a normalization ends the walk:
/// what it gives is an activation, which rounding moves anyway.
class ExactValues {
 public:
  ExactValues(const Model& model, FloatNodes& kept) : kept_(kept), seen_(model.nodeIdLimit()) {}

  void keep(const Node& node) {
    if (seen_[node.id()]) return;
    seen_[node.id()] = true;
    kept_.keep(node, KeepFloat::Everything);
    for (const Use& use : node.operands()) require(use.value());
    for (const Graph* subgraph : node.subgraphs()) {
      for (const Use& use : subgraph->returnNode().operands()) require(use.value());
    }
  }

  void require(const Value* value) {
    if (mayBeReal(value)) pending_.push_back(value);
  }

  void propagate() {
    while (!pending_.empty()) {
      const Value* value = pending_.back();
      pending_.pop_back();
      const Node* source = value->isInput() ? value->graph()->owner() : value->producer();
      if (source != nullptr && !isWeightedLayer(*source) && !isNormalization(*source))
        keep(*source);
    }
  }

 private:
  FloatNodes& kept_;
  std::vector<bool> seen_;
  std::vector<const Value*> pending_;
};

/// A logarithm magnifies the error of small numbers, which rounding measures against the largest.
/// This keeps the layer that feeds one, such as a filter bank, and a layer whose results are
/// squared for that, such as a Fourier transform.
class LogarithmSources {
 public:
  LogarithmSources(const Model& model, FloatNodes& kept)
      : kept_(kept), seen_(model.nodeIdLimit()) {}

  void keepSourcesOf(const Node& logarithm) {
    std::vector<std::pair<const Value*, Step>> pending{{logarithm.input(0), Step::FindsLayer}};
    while (!pending.empty()) {
      auto [value, step] = pending.back();
      pending.pop_back();
      const Node* node = mayBeReal(value) ? value->producer() : nullptr;
      if (node == nullptr || !markSeen(*node, step)) continue;
      if (isLayer(node->op())) {
        if (step != Step::FindsSquare) kept_.keep(*node, KeepFloat::Everything);
        if (step != Step::FindsLayer) continue;
        step = Step::FindsSquare;
      } else if (!passesSmallNumbers(*node)) {
        continue;
      } else if (step == Step::FindsSquare && squares(*node)) {
        step = Step::FindsSquaredLayer;
      }
      for (const Use& use : node->operands()) pending.emplace_back(use.value(), step);
    }
  }

 private:
  enum class Step : uint8_t { FindsLayer, FindsSquare, FindsSquaredLayer };

  bool markSeen(const Node& node, Step step) {
    return !std::exchange(seen_[node.id()][static_cast<size_t>(step)], true);
  }

  static bool squares(const Node& node) {
    return squaredBy(&node) != nullptr || node.is(Op::ReduceSumSquare) || node.is(Op::ReduceL2);
  }

  /// False where a small result comes from an operand that is not small, as in Softmax.
  static bool passesSmallNumbers(const Node& node) {
    using enum Op;
    constexpr std::array kPassing{Abs, Add, Cast, Clip, Div,  Max, Min, Mul,
                                  Neg, Pad, Pow,  Relu, Sqrt, Sub, Sum, Where};
    return std::ranges::count(kPassing, node.op()) > 0 || onlyCopies(node.op()) ||
           isRelayout(node.op()) || isReduction(node.op());
  }

  FloatNodes& kept_;
  std::vector<std::array<bool, 3>> seen_;
};

}  // namespace

bool isWorthRounding(const Value* value) {
  constexpr int64_t kFewestElements = 1 << 14;
  return value != nullptr && value->constant() != nullptr &&
         value->constant()->elementCount() >= kFewestElements;
}

bool isWeightedLayer(const Node& node) {
  if (!isLayer(node.op())) return false;
  const Value* weight = node.input(weightIndex(node.op()));
  if (const Node* transpose = weight != nullptr ? weight->producerIf(Op::Transpose) : nullptr)
    weight = transpose->input(0);
  // An outer product of positions and frequencies is no layer of a network.
  const auto isLong = [](int64_t size) { return size > 1; };
  return weight != nullptr && weight->constant() != nullptr &&
         std::ranges::count_if(weight->constant()->dims(), isLong) > 1;
}

bool isNormalization(const Node& node) {
  return node.is(Op::LRN) ||
         (node.op() != Op::Opaque && nameOf(node.op()).ends_with("Normalization"));
}

bool isFloatParameter(const Use& use) {
  const Op op = use.user().op();
  return use.index() > 0 &&
         (op == Op::Resize || op == Op::Upsample || op == Op::Dropout || op == Op::GridSample);
}

void keepExactValues(const Model& model, FloatNodes& kept) {
  ExactValues exact(model, kept);
  LogarithmSources logarithms(model, kept);
  forEachNode(model.graph(), [&](const Node& node) {
    if (node.is(Op::Log) || node.is(Op::ReduceLogSum)) logarithms.keepSourcesOf(node);
    if (isQuantizedPart(node)) kept.keep(node, KeepFloat::Everything);
    if (needsExactOperands(node)) exact.keep(node);
    for (const Use& use : node.operands()) {
      if (isFloatParameter(use)) exact.require(use.value());
    }
  });
  exact.propagate();
}

}  // namespace onnxopt::precision
