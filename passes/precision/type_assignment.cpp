#include "passes/precision/type_assignment.h"

#include <onnx/defs/schema.h>

#include <algorithm>

#include "passes/precision/exact_values.h"

namespace onnxopt::precision {
namespace {

bool isSingle(const Value* value) { return value != nullptr && value->dtype() == DType::Float; }

/// The operators for which runtimes have float16 kernels, or widen the operands themselves, and
/// whose results take their type from an operand or from an attribute that we can set.
bool isCommonInHalves(const Node& node) {
  using enum Op;
  switch (node.op()) {
    case ConstantOfShape:
    case TensorScatter:
      return true;
    case ScatterElements:
    case ScatterND:
      return node.stringAttribute("reduction", "none") == "none";
    default:
      return isStandard(node.op()) && (flowOf(node.op()) != Flow::Unknown || onlyCopies(node.op()));
  }
}

bool schemaAllowsHalves(const Node& node) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
      node.opName().type, static_cast<int>(node.model().opset()), "");
  if (schema == nullptr) return false;
  // The last formal parameter stands for any further ones.
  const auto allows = [](const Value* value, size_t index, const auto& formals) {
    if (value == nullptr) return true;
    if (!value->type.isTensor() || formals.empty()) return false;
    return !isSingle(value) ||
           std::ranges::any_of(formals[std::min(index, formals.size() - 1)].GetTypes(),
                               [](onnx::DataType type) { return *type == "tensor(float16)"; });
  };
  const auto allowsOperand = [&](const Use& use) {
    return isFloatParameter(use) || allows(use.value(), use.index(), schema->inputs());
  };
  const auto allowsResult = [&](const Value* result) {
    return result == nullptr || allows(result, result->index(), schema->outputs());
  };
  return std::ranges::all_of(node.operands(), allowsOperand) &&
         std::ranges::all_of(node.outputs(), allowsResult);
}

/// The layer to whose result `node` adds a constant, or null. Runtimes do both in one kernel.
const Node* layerBiasedBy(const Node& node) {
  if (!node.is(Op::Add)) return nullptr;
  const size_t bias = node.input(0)->isConstant() ? 0 : 1;
  const Node* source = node.input(1 - bias)->producer();
  return node.input(bias)->isConstant() && source != nullptr && isLayer(source->op()) ? source
                                                                                      : nullptr;
}

}  // namespace

bool gainsFromHalves(const Node& node) {
  return std::ranges::any_of(node.operands(), [&](const Use& use) {
    return isSingle(use.value()) && (isLayer(node.op()) || isWorthRounding(use.value()));
  });
}

TypeAssignment::TypeAssignment(const Model& model, const FloatNodes& kept)
    : kept_(kept), sides_(model.nodeIdLimit(), Side::Float) {
  forEachNode(model.graph(), [&](const Node& node) {
    if (kept.of(node) != KeepFloat::Nothing || !isCommonInHalves(node) || !schemaAllowsHalves(node))
      return;
    const Node* layer = layerBiasedBy(node);
    const bool gains = gainsFromHalves(node) || (layer != nullptr && isHalf(*layer));
    sides_[node.id()] = gains ? Side::Half : Side::Either;
  });
  std::vector<Net> nets;
  const auto addNets = [&](std::span<Value* const> values) {
    for (const Value* value : values) {
      if (isSingle(value)) nets.push_back(netOf(*value));
    }
  };
  forEachGraph(model.graph(), [&](const Graph& graph) {
    addNets(graph.inputs());
    for (const Node& node : graph.nodes()) addNets(node.outputs());
  });
  cutFewestNets(sides_, nets);
}

Side TypeAssignment::wantedBy(const Use& use) const {
  const Node& node = use.user();
  if (node.is(Op::Shape) || node.is(Op::Size)) return Side::Either;
  if (node.is(Op::Cast) && kept_.of(node) != KeepFloat::Everything) return Side::Either;
  return isHalf(node) && !isFloatParameter(use) ? Side::Half : Side::Float;
}

Net TypeAssignment::netOf(const Value& value) const {
  // The Return node stands for all that must be float.
  const uint32_t fixed = value.graph()->returnNode().id();
  Net net{value.isInput() ? fixed : value.producer()->id()};
  for (const Use& use : value.uses()) {
    if (wantedBy(use) != Side::Either)
      net.push_back(isFloatParameter(use) ? fixed : use.user().id());
  }
  return net;
}

}  // namespace onnxopt::precision
