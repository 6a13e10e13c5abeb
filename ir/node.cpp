#include "ir/node.h"

#include <algorithm>

#include "ir/model.h"
#include "ir/support/error.h"

namespace onnxopt {

Model& Node::model() const { return graph_->model(); }

void Node::pin() {
  pinned_ = true;
  op_ = Op::Opaque;
}

Values Node::inputs() const {
  Values values;
  values.reserve(uses_.size());
  for (const Use& use : uses_) values.push_back(use.value());
  return values;
}

void Node::setInput(size_t index, Value* value) {
  while (uses_.size() <= index) uses_.emplace_back(this, uses_.size(), nullptr);
  uses_[index].set(value);
}

void Node::setInputs(std::span<Value* const> values) {
  for (Use& use : uses_) use.set(nullptr);
  uses_.clear();
  uses_.reserve(values.size());
  for (Value* value : values) uses_.emplace_back(this, uses_.size(), value);
}

Value* Node::addOutput() {
  Value* value = model().newValue(Value::Kind::Result);
  value->producer_ = this;
  value->index_ = static_cast<uint32_t>(outputs_.size());
  outputs_.push_back(value);
  return value;
}

void Node::omitOutput(size_t index) {
  if (Value* value = std::exchange(outputs_[index], nullptr)) Model::release(*value);
}

void Node::eraseOutput(size_t index) {
  omitOutput(index);
  outputs_.erase(outputs_.begin() + index);
  for (size_t i = index; i < outputs_.size(); ++i) {
    if (outputs_[i] != nullptr) outputs_[i]->index_ = static_cast<uint32_t>(i);
  }
}

void Node::eraseOutputs(const std::vector<bool>& marked) {
  size_t kept = 0;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (marked[i]) {
      omitOutput(i);
      continue;
    }
    if (outputs_[i] != nullptr) outputs_[i]->index_ = static_cast<uint32_t>(kept);
    outputs_[kept++] = outputs_[i];
  }
  outputs_.resize(kept);
}

bool Node::isUnused() const {
  return std::ranges::all_of(
      outputs_, [](const Value* output) { return output == nullptr || output->isUnused(); });
}

const Attribute* Node::findAttribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found != attributes_.end() ? &*found : nullptr;
}

int64_t Node::intAttribute(std::string_view name, int64_t fallback) const {
  const auto* value = attribute<int64_t>(name);
  return value != nullptr ? *value : fallback;
}

float Node::floatAttribute(std::string_view name, float fallback) const {
  const auto* value = attribute<float>(name);
  return value != nullptr ? *value : fallback;
}

std::string_view Node::stringAttribute(std::string_view name, std::string_view fallback) const {
  const auto* value = attribute<std::string>(name);
  return value != nullptr ? *value : fallback;
}

void Node::setAttribute(std::string_view name, AttributeValue value) {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found != attributes_.end()) {
    found->value = std::move(value);
  } else {
    attributes_.push_back({.name = std::string(name), .value = std::move(value)});
  }
  adoptSubgraphs();
}

void Node::setAttributes(Attributes attributes) {
  attributes_ = std::move(attributes);
  adoptSubgraphs();
}

void Node::removeAttribute(std::string_view name) {
  std::erase_if(attributes_, [&](const Attribute& attribute) { return attribute.name == name; });
  adoptSubgraphs();
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes_) {
    if (const auto* one = std::get_if<Graph*>(&attribute.value)) graphs.push_back(*one);
    if (const auto* many = std::get_if<std::vector<Graph*>>(&attribute.value)) {
      graphs.insert(graphs.end(), many->begin(), many->end());
    }
  }
  return graphs;
}

Graph* Node::subgraph(std::string_view name) const {
  Graph* const* found = attribute<Graph*>(name);
  return found != nullptr ? *found : nullptr;
}

void Node::adoptSubgraphs() {
  const std::vector<Graph*> graphs = subgraphs();
  hasSubgraphs_ = !graphs.empty();
  for (Graph* graph : graphs) graph->owner_ = this;
}

std::string describe(const Node& node) {
  const std::string kind = printable(node.opName().type) + " node";
  if (!node.name.empty()) return kind + " " + quote(node.name);
  const Value* output = node.output();
  if (output == nullptr || output->name.empty()) return "an unnamed " + kind;
  return "the " + kind + " that computes " + quote(output->name);
}

}  // namespace onnxopt
