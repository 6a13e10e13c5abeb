#include "passes/framework/worklist.h"

namespace onnxopt {
namespace {
constexpr size_t kWide = 64;
}

void Worklist::seed(const Graph& graph) {
  for (Node& node : graph.nodes()) {
    enqueue(node, ordinary_);
    if (!node.hasSubgraphs()) continue;
    for (const Graph* subgraph : node.subgraphs()) seed(*subgraph);
  }
  enqueue(graph.returnNode(), ordinary_);
}

void Worklist::pushNew(Node& node) { enqueue(node, new_); }

void Worklist::push(Node& node) {
  const bool wide = node.inputCount() + node.outputCount() > kWide || node.hasSubgraphs();
  enqueue(node, wide ? wide_ : ordinary_);
}

void Worklist::pushStale(Node& node) {
  marksOf(node).stale = true;
  push(node);
  // The types of control flow follow from what its subgraphs return.
  if (node.is(Op::Return) && node.graph().owner() != nullptr) pushStale(*node.graph().owner());
}

void Worklist::pushReadersStale(const Value& value) {
  for (const Use& use : value.uses()) pushStale(use.user());
}

Node* Worklist::pop() {
  for (std::deque<Node*>* queue : {&new_, &ordinary_, &wide_}) {
    while (!queue->empty()) {
      Node* node = queue->front();
      queue->pop_front();
      marksOf(*node).queued = false;
      if (!node->isErased()) return node;
    }
  }
  return nullptr;
}

bool Worklist::takeStale(const Node& node) { return std::exchange(marksOf(node).stale, false); }

Worklist::Marks& Worklist::marksOf(const Node& node) {
  if (node.id() >= marks_.size()) marks_.resize(2 * (size_t{node.id()} + 1));
  return marks_[node.id()];
}

void Worklist::enqueue(Node& node, std::deque<Node*>& queue) {
  if (!std::exchange(marksOf(node).queued, true)) queue.push_back(&node);
}

}  // namespace onnxopt
