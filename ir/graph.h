#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/node.h"

namespace onnxopt {

/// The name and annotation of a graph output. They stay when the value behind it is replaced.
struct OutputInfo {
  std::string name;
  Annotation declared = {};
};

/// The main graph, a subgraph, or a function's body. Created by Model.
///
/// The nodes are in topological order between passes. Within a pass the list's order is only a
/// hint, so a new node may go anywhere that creates no cycle; sortTopologically restores it.
class Graph {
 public:
  Graph(uint32_t id, Model& model);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  uint32_t id() const { return id_; }
  Model& model() const { return *model_; }
  /// The node that has this graph as an attribute, or null.
  Node* owner() const { return owner_; }
  Graph* parent() const { return owner_ != nullptr ? &owner_->graph() : nullptr; }
  /// Whether `inner` is this graph or lies within it. O(depth).
  bool encloses(const Graph& inner) const;

  std::span<Value* const> inputs() const { return inputs_; }
  Value* addInput(std::string name);
  /// Removes the inputs among `values`, which nothing may read. O(inputs).
  void eraseInputs(std::span<Value* const> values);

  /// Its inputs are the graph's outputs. It is not among nodes().
  Node& returnNode() const { return *return_; }
  size_t outputCount() const { return outputInfos_.size(); }
  Value* output(size_t index) const { return return_->input(index); }
  OutputInfo& outputInfo(size_t index) { return outputInfos_[index]; }
  const OutputInfo& outputInfo(size_t index) const { return outputInfos_[index]; }
  void addOutput(Value* value, OutputInfo info);
  /// Later outputs move up, at O(1) each.
  void eraseOutput(size_t index);
  /// The same for each output that is marked, in O(outputs).
  void eraseOutputs(const std::vector<bool>& marked);

  /// A walk that survives erasing or moving the current node, though not the one after it.
  class NodeIterator {
   public:
    using value_type = Node;
    using difference_type = std::ptrdiff_t;
    explicit NodeIterator(Node* node = nullptr)
        : node_(node), next_(node != nullptr ? node->next() : nullptr) {}
    Node& operator*() const { return *node_; }
    NodeIterator& operator++() { return *this = NodeIterator(next_); }
    NodeIterator operator++(int) { return std::exchange(*this, NodeIterator(next_)); }
    bool operator==(const NodeIterator& other) const { return node_ == other.node_; }

   private:
    Node* node_;
    Node* next_;
  };
  struct NodeRange {
    Node* first;
    NodeIterator begin() const { return NodeIterator(first); }
    static NodeIterator end() { return NodeIterator(); }
  };
  NodeRange nodes() const { return {first_}; }
  Node* firstNode() const { return first_; }
  Node* lastNode() const { return last_; }
  /// Without subgraphs. O(1).
  size_t nodeCount() const { return nodeCount_; }

  /// Adds a node in front of `before`, or at the end if that is null or the Return node.
  Node& addNode(const OpName& opName, std::span<Value* const> inputs, size_t outputCount,
                Node* before = nullptr);
  Node& addNode(Op op, const Values& inputs, Attributes attributes = {}, size_t outputCount = 1,
                Node* before = nullptr);
  /// Takes `node` from the graph that it is in, which may be this one. O(1).
  void moveNode(Node& node, Node* before = nullptr);
  /// Erases a node whose outputs nothing reads, with its subgraphs. Its producers stay.
  void eraseNode(Node& node);

  std::string name;
  /// See Node::extras.
  std::string extras;

 private:
  friend class Node;
  void link(Node& node, Node* before);
  void unlink(Node& node);
  void dropReferences();
  void clear();

  uint32_t id_;
  Model* model_;
  Node* owner_ = nullptr;
  Node* return_;
  Node* first_ = nullptr;
  Node* last_ = nullptr;
  size_t nodeCount_ = 0;
  std::vector<Value*> inputs_;
  std::vector<OutputInfo> outputInfos_;
};

/// Calls `visit` on each node of `graph` and of its subgraphs, a node's subgraphs before the node.
/// `visit` may erase the node that it is given.
template <typename Visit>
void forEachNode(const Graph& graph, Visit&& visit) {
  for (Node& node : graph.nodes()) {
    if (node.hasSubgraphs()) {
      for (const Graph* subgraph : node.subgraphs()) forEachNode(*subgraph, visit);
    }
    visit(node);
  }
}

/// Calls `visit` on `graph`, then on each graph within it.
template <typename Visit>
void forEachGraph(Graph& graph, Visit&& visit) {
  visit(graph);
  for (const Node& node : graph.nodes()) {
    if (!node.hasSubgraphs()) continue;
    for (Graph* subgraph : node.subgraphs()) forEachGraph(*subgraph, visit);
  }
}

}  // namespace onnxopt
