#include "passes/precision/exact_values.h"

#include <algorithm>

#include "passes/framework/quantized_groups.h"

namespace onnxopt::precision {
namespace {

/// Whether `value` may hold floats.
bool mayBeReal(const Value* value) {
  return value != nullptr && (isFloat(value->dtype()) || !value->type.isTensor());
}

bool isQuantizedPart(const Node& node) {
  const auto isSteps = [](const Use& use) {
    const DType dtype = use.value() != nullptr ? use.value()->dtype() : DType::Undefined;
    return bitWidth(dtype) > 0 && bitWidth(dtype) <= 8 && dtype != DType::Bool;
  };
  return flowOf(node.op()) == Flow::Quantization || isInQuantizedGroup(node) ||
         ((isLayer(node.op()) || isContrib(node.op())) &&
          std::ranges::any_of(node.operands(), isSteps));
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
      return dequantizes(node);
  }
}

/// Follows values back to where they are made. A weighted layer or a normalization ends the walk:
/// what it gives is an activation, which rounding moves anyway.
class ExactValues {
 public:
  ExactValues(const Model& model, Holds& holds) : holds_(holds), seen_(model.nodeIdLimit()) {}

  void hold(const Node& node) {
    if (seen_[node.id()]) return;
    seen_[node.id()] = true;
    holds_.raise(node, Hold::Everything);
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
        hold(*source);
    }
  }

 private:
  Holds& holds_;
  std::vector<bool> seen_;
  std::vector<const Value*> pending_;
};

}  // namespace

bool isLargeWeight(const Value* value) {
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

void holdExactValues(const Model& model, Holds& holds) {
  ExactValues exact(model, holds);
  forEachNode(model.graph(), [&](const Node& node) {
    if (isQuantizedPart(node)) holds.raise(node, Hold::Everything);
    if (needsExactOperands(node)) exact.hold(node);
    for (const Use& use : node.operands()) {
      if (isFloatParameter(use)) exact.require(use.value());
    }
  });
  exact.propagate();
}

}  // namespace onnxopt::precision
