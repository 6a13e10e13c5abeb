#include "ir/opset/adapters.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/structure.h"
#include "ir/support/error.h"

namespace onnxopt::io {
namespace {

Value* emitBefore(Node& reader, Op op, const Values& inputs, Attributes attributes = {}) {
  return reader.graph().addNode(op, inputs, std::move(attributes), 1, &reader).output();
}

void requireLiteralAttributes(const Node& node, OpsetChange change) {
  for (const Attribute& attribute : node.attributes()) {
    if (!std::holds_alternative<AttributeReference>(attribute.value)) continue;
    refuseConversion(node, change,
                     fmt::format("its attribute {} comes from a caller", quote(attribute.name)));
  }
}

// Before 13, Softmax and its kin work on all axes from `axis` on, taken together.
void adaptSoftmax(Node& node, OpsetChange change) {
  const int64_t axis = node.intAttribute("axis", 1);
  Value* input = node.input(0);
  if (axis == -1 || (axis >= 0 && input->rank() == static_cast<size_t>(axis) + 1)) {
    return node.setAttribute("axis", int64_t{-1});
  }
  Value* shape = emitBefore(node, Op::Shape, {input});
  node.setInput(0, emitBefore(node, Op::Flatten, {input}, {{"axis", axis}}));
  node.setAttribute("axis", int64_t{-1});

  // Without allowzero, which opset 13 lacks, an empty tensor may be refused. No value can differ.
  Attributes attributes;
  if (change.to >= 14) attributes.push_back({"allowzero", int64_t{1}});
  Value* flat = node.output();
  Node& reshape =
      node.graph().addNode(Op::Reshape, {nullptr, shape}, std::move(attributes), 1, node.next());
  flat->replaceAllUsesWith(reshape.output());
  reshape.setInput(0, flat);
  reshape.output()->name = std::exchange(flat->name, {});
  reshape.output()->type = std::exchange(flat->type, {});
  reshape.output()->declared = std::move(flat->declared);
}

/// A float attribute as an operand of the type of the node's first input. Null if it is absent.
Value* takeScalar(Node& node, std::string_view name, OpsetChange change) {
  const auto* attribute = node.attribute<float>(name);
  if (attribute == nullptr) return nullptr;
  const float value = *attribute;
  node.removeAttribute(name);
  const DType dtype = node.input(0)->dtype();
  if (isFloat(dtype)) return constantFor(node, Tensor::scalar(dtype, value));
  if (change.to < firstOpset(Op::CastLike)) {
    refuseConversion(node, change, "the type of its input is not known");
  }
  Value* single = constantFor(node, Tensor::scalar(DType::Float, value));
  return emitBefore(node, Op::CastLike, {single, node.input(0)});
}

void adaptClip(Node& node, OpsetChange change) {
  if (Value* lowest = takeScalar(node, "min", change)) node.setInput(1, lowest);
  if (Value* highest = takeScalar(node, "max", change)) node.setInput(2, highest);
}

void adaptPad(Node& node, OpsetChange change) {
  const auto* pads = node.attribute<Ints>("pads");
  if (pads == nullptr) refuseConversion(node, change, "it has no pads");
  node.setInput(1, constantFor(node, Tensor::list(*pads)));
  node.removeAttribute("pads");
  if (Value* fill = takeScalar(node, "value", change)) node.setInput(2, fill);
}

Value* scalesOf(Node& node, OpsetChange change) {
  const auto* listed = node.attribute<std::vector<float>>("scales");
  if (listed == nullptr && node.input(1) == nullptr) {
    refuseConversion(node, change, "it has no scales");
  }
  if (listed == nullptr) return node.input(1);
  const std::vector<double> scales(listed->begin(), listed->end());
  return constantFor(node, Tensor::fromDoubles(DType::Float, {std::ssize(scales)}, scales));
}

// Before 11, coordinates are asymmetric. The nearest neighbor is the one before on an axis that
// grows, and the one after on an axis that shrinks, so doing both takes two nodes.
void adaptResize(Node& node, OpsetChange change) {
  const std::string mode(node.stringAttribute("mode", "nearest"));
  const auto attributes = [&](std::string rounding) {
    return Attributes{{"mode", mode},
                      {"coordinate_transformation_mode", std::string("asymmetric")},
                      {"nearest_mode", std::move(rounding)}};
  };
  Value* input = node.input(0);
  Value* scales = scalesOf(node, change);
  Value* noRegion = constantFor(node, Tensor::fromBytes(DType::Float, {0}, {}));
  const TensorPtr tensor = tensorOf(scales);
  const auto known = tensor != nullptr ? tensor->toDoubles() : std::nullopt;
  const bool mayShrink = !known || std::ranges::any_of(*known, [](double s) { return s < 1; });
  if (mode == "nearest" && node.opName().op == Op::Resize && mayShrink) {
    Value* one = constantFor(node, Tensor::scalar(DType::Float, 1));
    Value* shrinking = emitBefore(node, Op::Min, {scales, one});
    input = emitBefore(node, Op::Resize, {input, noRegion, shrinking}, attributes("ceil"));
    scales = emitBefore(node, Op::Max, {scales, one});
  }
  respell(node, "Resize", {input, noRegion, scales}, attributes("floor"));
}

/// Why the node's meaning would change although libonnx lets it pass, or empty.
std::string_view obstacleFor(const Node& node, OpsetChange change) {
  const auto uses = [&](std::string_view attribute, std::string_view value) {
    return node.stringAttribute(attribute, "") == value;
  };
  switch (node.opName().op) {
    case Op::Scan:
      return change.crosses(9) ? "opset 9 removed its batch axis" : "";
    case Op::Dropout:
      return change.crosses(10) && node.output(1) != nullptr && !node.output(1)->isUnused()
                 ? "opset 10 changed the type of its mask"
                 : "";
    case Op::BatchNormalization:
      return change.crosses(14) && node.outputCount() > 1 ? "opset 14 changed its training mode"
                                                          : "";
    case Op::Pad:
      return change.crosses(19) && uses("mode", "wrap") ? "its mode is new in opset 19" : "";
    case Op::Resize:
      return change.crosses(19) && uses("coordinate_transformation_mode", "half_pixel_symmetric")
                 ? "its coordinate transformation is new in opset 19"
                 : "";
    case Op::GridSample:
      return change.crosses(20) && node.attribute<AttributeReference>("mode") != nullptr
                 ? "opset 20 renamed its modes, and its own comes from a caller"
                 : "";
    case Op::GroupNormalization:
      return change.crosses(21) ? "opset 21 changed the meaning of its scale and bias" : "";
    default:
      return "";
  }
}

using Adapter = void (*)(Node&, OpsetChange);

/// Each gives the form that all later opsets accept. No model is lowered across these versions.
Adapter adapterFor(Op op, OpsetChange change) {
  switch (op) {
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::Hardmax:
      return change.crosses(13) ? adaptSoftmax : nullptr;
    case Op::Clip:
      return change.crosses(11) ? adaptClip : nullptr;
    case Op::Pad:
      return change.crosses(11) ? adaptPad : nullptr;
    case Op::Resize:
    case Op::Upsample:
      return change.crosses(11) ? adaptResize : nullptr;
    default:
      return nullptr;
  }
}

}  // namespace

bool adaptNode(Node& node, OpsetChange change) {
  if (const std::string_view obstacle = obstacleFor(node, change); !obstacle.empty()) {
    refuseConversion(node, change, obstacle);
  }
  const Adapter adapter = adapterFor(node.opName().op, change);
  if (adapter == nullptr) return false;
  requireLiteralAttributes(node, change);
  adapter(node, change);
  return true;
}

void refuseConversion(const Node& node, OpsetChange change, std::string_view reason) {
  throw Error(fmt::format("cannot convert {} from opset {} to {}: {}", describe(node), change.from,
                          change.to, reason));
}

TensorPtr tensorOf(const Value* value) {
  if (value == nullptr) return nullptr;
  const Node* producer = value->producerIf(Op::Constant);
  return producer != nullptr ? tensorOfConstantNode(*producer) : value->constant();
}

Value* constantFor(Node& reader, TensorPtr tensor) {
  return emitBefore(reader, Op::Constant, {}, {{"value", std::move(tensor)}});
}

void respell(Node& node, std::string_view type, const Values& inputs, Attributes attributes) {
  if (type == node.opName().type) {
    node.setInputs(inputs);
    return node.setAttributes(std::move(attributes));
  }
  Node& successor =
      node.graph().addNode(node.model().opName("", type), inputs, node.outputCount(), &node);
  successor.setAttributes(std::move(attributes));
  successor.name = std::move(node.name);
  successor.extras = std::move(node.extras);
  if (node.isPinned()) successor.pin();
  for (Value* result : node.outputs()) {
    if (result == nullptr) continue;
    Value& heir = *successor.output(result->index());
    heir.name = std::move(result->name);
    heir.type = std::move(result->type);
    heir.declared = std::move(result->declared);
    result->replaceAllUsesWith(&heir);
  }
  node.graph().eraseNode(node);
}

}  // namespace onnxopt::io
