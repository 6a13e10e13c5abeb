#include "ir/builder/builder.h"

#include <stdexcept>

#include "ir/ops/operands.h"
#include "ir/shape/inference.h"

namespace onnxopt {

void Builder::setInsertionPoint(Graph& graph, Node* before) {
  graph_ = &graph;
  before_ = before;
}

Value* Builder::constant(TensorPtr tensor) {
  Value* value = model().addConstant(std::move(tensor));
  created(*value);
  return value;
}

Node& Builder::createNode(Op op, const Values& inputs, Attributes attributes, size_t outputCount) {
  if (!isInOpset(op)) throw std::logic_error("the model's opset has no " + std::string(nameOf(op)));
  return finish(graph_->addNode(op, inputs, std::move(attributes), outputCount, before_));
}

Node& Builder::createLike(const Node& original, const Values& inputs, Attributes overrides) {
  Node& node = graph_->addNode(original.opName(), inputs, original.outputCount(), before_);
  node.name = original.name;
  node.extras = original.extras;
  node.setAttributes(original.attributes());
  for (Attribute& attribute : overrides)
    node.setAttribute(attribute.name, std::move(attribute.value));
  for (size_t i = 0; i < original.outputCount(); ++i) {
    if (original.output(i) == nullptr) node.omitOutput(i);
  }
  return finish(node);
}

Node& Builder::rebuild(const Node& original, Values inputs, const AxisRenaming& renaming) {
  RemappedArguments remapped = remappedArguments(original, renaming).value();
  for (auto& [index, tensor] : remapped.operands) {
    inputs.resize(std::max(inputs.size(), index + 1));
    inputs[index] = constant(std::move(tensor));
  }
  return createLike(original, inputs, std::move(remapped.attributes));
}

Node& Builder::finish(Node& node) {
  refineTypes(node);
  created(node);
  return node;
}

Node& Builder::createWithList(Op op, Value* x, std::string_view name, const Ints& values,
                              int64_t inputSinceOpset, Attributes attributes, size_t outputCount) {
  if (values.empty()) return createNode(op, {x}, std::move(attributes), outputCount);
  if (opset() >= inputSinceOpset) {
    return createNode(op, {x, list(values)}, std::move(attributes), outputCount);
  }
  attributes.push_back({std::string(name), values});
  return createNode(op, {x}, std::move(attributes), outputCount);
}

Value* Builder::cast(Value* x, DType to) {
  return create(Op::Cast, {x}, {{"to", static_cast<int64_t>(to)}});
}

Value* Builder::concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : create(Op::Concat, parts, {{"axis", axis}});
}

Value* Builder::transpose(Value* x, Ints permutation) {
  return create(Op::Transpose, {x}, {{"perm", std::move(permutation)}});
}

Value* Builder::reshape(Value* x, const Ints& target) {
  return create(Op::Reshape, {x, list(target)});
}

Value* Builder::squeeze(Value* x, const Ints& axes) {
  return axes.empty() ? x : createWithList(Op::Squeeze, x, "axes", axes, 13).output();
}

Value* Builder::unsqueeze(Value* x, const Ints& axes) {
  return axes.empty() ? x : createWithList(Op::Unsqueeze, x, "axes", axes, 13).output();
}

Value* Builder::slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes,
                      const Ints& steps) {
  if (opset() < 10) {
    if (!steps.empty()) throw std::logic_error("Slice has no steps before opset 10");
    return create(Op::Slice, {x}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
  }
  Values inputs{x, list(starts), list(ends), list(axes)};
  if (!steps.empty()) inputs.push_back(list(steps));
  return create(Op::Slice, inputs);
}

Node& Builder::split(Value* x, int64_t axis, const Ints& sizes) {
  return createWithList(Op::Split, x, "split", sizes, 13, {{"axis", axis}}, sizes.size());
}

Value* Builder::reduce(Op reduction, Value* x, const Ints& axes, bool keepDims) {
  return createWithList(reduction, x, "axes", axes, firstOpsetWithAxesOperand(reduction),
                        {{"keepdims", static_cast<int64_t>(keepDims)}})
      .output();
}

Value* Builder::dimensions(Value* x, int64_t begin, int64_t end) {
  if (begin == 0 && x->shape() != nullptr && end == std::ssize(*x->shape()))
    return create(Op::Shape, {x});
  if (opset() >= 15) return create(Op::Shape, {x}, {{"start", begin}, {"end", end}});
  return slice(create(Op::Shape, {x}), {begin}, {end}, {0});
}

}  // namespace onnxopt
