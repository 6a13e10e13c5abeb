#include "passes/framework/neighborhood.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/framework/reshaping.h"

namespace onnxopt {

bool isMovable(DType dtype) {
  // Of each block of strings, ONNX Runtime's Gather copies only the first.
  return isFloat(dtype) || isInteger(dtype) || dtype == DType::Bool;
}

Node* exclusiveProducer(const Value* value, const Node& reader) {
  Node* producer = value->producer();
  const bool exclusive = producer != nullptr && producer->outputCount() == 1 &&
                         value->hasOneUse() && &producer->graph() == &reader.graph();
  return exclusive ? producer : nullptr;
}

bool isInQuantizedGroup(const Node& node) {
  const auto isDequantized = [](const Value* value) {
    return value != nullptr && value->producerIf(op::DequantizeLinear) != nullptr;
  };
  if (!isDequantized(node.input(0)) && !isDequantized(node.input(1))) return false;
  const Value* output = node.output();
  if (output == nullptr) return false;
  return output->useCount() > kMostSiblings ||
         std::ranges::any_of(output->uses(),
                             [](const Use& use) { return use.user().is(op::QuantizeLinear); });
}

bool isAbsentOrAll(const Node& node, std::string_view attribute, int64_t expected) {
  const auto* values = node.attribute<Ints>(attribute);
  return values == nullptr || std::ranges::count(*values, expected) == std::ssize(*values);
}

std::optional<double> fillOf(const Value* value) {
  constexpr int kMostSteps = 8;
  for (int step = 0; step < kMostSteps && value != nullptr; ++step) {
    const Node* producer = value->producer();
    if (producer == nullptr) return uniformValueOf(value);
    if (producer->is(op::ConstantOfShape)) {
      const auto* fill = producer->attribute<TensorPtr>("value");
      return fill != nullptr ? (*fill)->uniformValue() : 0.0;
    }
    value = onlyCopies(producer->op()) ? producer->input(0) : nullptr;
  }
  return std::nullopt;
}

std::span<const Use> dataOperandsOf(const Node& node) {
  const bool all = isBroadcasting(node.op()) || node.is(op::Concat);
  return all ? node.operands() : node.operands().first(1);
}

bool Region::owns(const Input& input) const {
  const Node* producer = input.value->producer();
  return producer != nullptr && input.reads == input.value->useCount() &&
         &producer->graph() == &nodes_.front()->graph();
}

bool Region::ownsAllOutputsOf(const Node& node) const {
  return std::ranges::all_of(node.outputs(), [&](const Value* output) {
    const auto input = std::ranges::find(inputs_, output, &Input::value);
    return input != inputs_.end() ? owns(*input) : output != nullptr && output->isUnused();
  });
}

bool Region::grow(absl::FunctionRef<bool(const Node&)> accepts) {
  if (nodes_.size() == kMostNodes) return false;
  const auto next = std::ranges::find_if(inputs_, [&](const Input& input) {
    if (!owns(input)) return false;
    const Node& producer = *input.value->producer();
    return producer.inputCount() + producer.outputCount() <= kMostNodes && accepts(producer) &&
           ownsAllOutputsOf(producer);
  });
  if (next == inputs_.end()) return false;
  add(*next->value->producer());
  return true;
}

void Region::add(Node& node) {
  nodes_.push_back(&node);
  const auto inside = std::ranges::remove(
      inputs_, &node, [](const Input& input) { return input.value->producer(); });
  inputs_.erase(inside.begin(), inside.end());
  for (const Use& use : dataOperandsOf(node)) {
    const auto known = std::ranges::find(inputs_, use.value(), &Input::value);
    if (known != inputs_.end()) {
      ++known->reads;
    } else {
      inputs_.push_back({use.value(), 1});
    }
  }
}

}  // namespace onnxopt
