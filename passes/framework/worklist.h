#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "ir/graph.h"

namespace onnxopt {

/// The nodes that the driver has yet to visit, each at most once at a time.
///
/// New nodes come first, so that readers see them folded. The rest are first in, first out, which
/// keeps a sweep in topological order and visits a reader once for many changed operands.
class Worklist {
 public:
  /// Queues every node of a sorted graph, each in front of its subgraphs.
  void seed(const Graph& graph);
  void pushNew(Node& node);
  void push(Node& node);
  /// Queues a node whose operands have changed, so that its types must be inferred again.
  void pushStale(Node& node);
  void pushReadersStale(const Value& value);

  /// Null when there is nothing left. Passes over erased nodes.
  Node* pop();
  /// Whether the node was marked stale. Clears the mark.
  bool takeStale(const Node& node);

 private:
  struct Marks {
    bool queued = false;
    bool stale = false;
  };
  Marks& marksOf(const Node& node);
  void enqueue(Node& node, std::deque<Node*>& queue);

  std::vector<Marks> marks_;
  std::deque<Node*> new_;
  std::deque<Node*> ordinary_;
  /// A visit costs a node's width, so very wide nodes wait until all else has settled.
  std::deque<Node*> wide_;
};

}  // namespace onnxopt
