#include "passes/simplify/cone.h"

#include <algorithm>

#include "passes/framework/reshaping.h"

namespace onnxopt::simplify {

bool Cone::owns(const Input& input) const {
  const Node* producer = input.value->producer();
  return producer != nullptr && input.reads == input.value->useCount() &&
         &producer->graph() == &nodes_.front()->graph();
}

bool Cone::ownsAllOutputsOf(const Node& node) const {
  return std::ranges::all_of(node.outputs(), [&](const Value* output) {
    const auto input = std::ranges::find(inputs_, output, &Input::value);
    return input != inputs_.end() ? owns(*input) : output != nullptr && output->isUnused();
  });
}

bool Cone::grow(absl::FunctionRef<bool(const Node&)> accepts) {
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

void Cone::add(Node& node) {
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

}  // namespace onnxopt::simplify
