#include "ir/graph.h"

#include <algorithm>
#include <stdexcept>

#include "ir/model.h"

namespace onnxopt {

Graph::Graph(uint32_t id, Model& model)
    : id_(id), model_(&model), return_(&model.newNode(model.opName(Op::Return))) {
  return_->graph_ = this;
}

bool Graph::encloses(const Graph& inner) const {
  const Graph* graph = &inner;
  while (graph != nullptr && graph != this) graph = graph->parent();
  return graph == this;
}

Value* Graph::addInput(std::string name) {
  Value* value = model_->newValue(Value::Kind::Input);
  value->inputOf_ = this;
  value->name = std::move(name);
  inputs_.push_back(value);
  return value;
}

void Graph::eraseInputs(std::span<Value* const> values) {
  for (Value* value : values) Model::release(*value);
  std::erase_if(inputs_, [](const Value* input) { return !input->isInput(); });
}

void Graph::addOutput(Value* value, OutputInfo info) {
  return_->setInput(outputInfos_.size(), value);
  outputInfos_.push_back(std::move(info));
}

void Graph::eraseOutput(size_t index) {
  for (size_t i = index; i < outputCount(); ++i) return_->setInput(i, return_->input(i + 1));
  return_->uses_.pop_back();
  outputInfos_.erase(outputInfos_.begin() + static_cast<std::ptrdiff_t>(index));
}

void Graph::eraseOutputs(const std::vector<bool>& marked) {
  Values values;
  std::vector<OutputInfo> infos;
  for (size_t i = 0; i < outputCount(); ++i) {
    if (marked[i]) continue;
    values.push_back(output(i));
    infos.push_back(std::move(outputInfos_[i]));
  }
  return_->setInputs(values);
  outputInfos_ = std::move(infos);
}

Node& Graph::addNode(const OpName& opName, std::span<Value* const> inputs, size_t outputCount,
                     Node* before) {
  Node& node = model_->newNode(opName);
  link(node, before);
  node.setInputs(inputs);
  for (size_t i = 0; i < outputCount; ++i) node.addOutput();
  return node;
}

Node& Graph::addNode(Op op, const Values& inputs, Attributes attributes, size_t outputCount,
                     Node* before) {
  Node& node = addNode(model_->opName(op), inputs, outputCount, before);
  node.setAttributes(std::move(attributes));
  return node;
}

void Graph::moveNode(Node& node, Node* before) {
  node.graph().unlink(node);
  link(node, before);
}

void Graph::eraseNode(Node& node) {
  if (node.hasSubgraphs()) {
    for (Graph* subgraph : node.subgraphs()) subgraph->dropReferences();
    for (Graph* subgraph : node.subgraphs()) subgraph->clear();
  }
  node.setInputs({});
  for (size_t i = 0; i < node.outputCount(); ++i) node.omitOutput(i);
  unlink(node);
  // The node itself stays allocated, so that side tables can ask isErased().
  node.uses_.shrink_to_fit();
  node.outputs_.clear();
  node.setAttributes({});
  std::string().swap(node.name);
  std::string().swap(node.extras);
}

void Graph::link(Node& node, Node* before) {
  if (before == return_) before = nullptr;
  if (before != nullptr && before->graph_ != this) throw std::logic_error("not in this graph");
  Node*& linkFromAfter = before != nullptr ? before->previous_ : last_;
  node.graph_ = this;
  node.next_ = before;
  node.previous_ = std::exchange(linkFromAfter, &node);
  (node.previous_ != nullptr ? node.previous_->next_ : first_) = &node;
  ++nodeCount_;
}

void Graph::unlink(Node& node) {
  (node.previous_ != nullptr ? node.previous_->next_ : first_) = node.next_;
  (node.next_ != nullptr ? node.next_->previous_ : last_) = node.previous_;
  node.graph_ = nullptr;
  node.previous_ = node.next_ = nullptr;
  --nodeCount_;
}

void Graph::dropReferences() {
  forEachGraph(*this, [](Graph& graph) {
    graph.return_->setInputs({});
    for (Node& node : graph.nodes()) node.setInputs({});
  });
}

void Graph::clear() {
  for (Node& node : nodes()) eraseNode(node);
  eraseInputs(std::vector(inputs_));
  outputInfos_.clear();
  owner_ = nullptr;
  return_->graph_ = nullptr;
}

}  // namespace onnxopt
