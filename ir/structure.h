#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "ir/model.h"

// Whole-graph utilities. Each is linear in what it is given.

namespace onnxopt {

/// Whether `predicate` holds for a node of `graph` or of a graph within it.
template <typename Predicate>
bool anyNode(const Graph& graph, Predicate predicate) {
  bool found = false;
  forEachNode(graph, [&](const Node& node) { found = found || std::invoke(predicate, node); });
  return found;
}

/// Whether any node in the subgraphs of `node` satisfies `predicate`.
template <typename Predicate>
bool holdsNode(const Node& node, Predicate predicate) {
  return node.hasSubgraphs() && std::ranges::any_of(node.subgraphs(), [&](const Graph* subgraph) {
           return anyNode(*subgraph, predicate);
         });
}

/// The values that the subgraphs of `node` read from enclosing graphs, constants included, once
/// each in order of first use.
std::vector<Value*> capturesOf(const Node& node);

/// Puts `graph` and its subgraphs in topological order, moving as little as it can.
/// Throws Error on a cycle.
void sortTopologically(Graph& graph);

/// Whether output `index` of `graph` could be saved with `value` behind it and no Identity between.
/// A file has one name per value, and a subgraph must define its outputs itself.
bool canBeOutput(const Value& value, const Graph& graph, size_t index);

/// Inserts an Identity in front of each output, in `graph` or within it, that needs one.
void separateOutputs(Graph& graph);

/// Whether no output depends on `node` and nothing else asks for it. A node without outputs can
/// only be there for a side effect, so it is not dead.
bool isDead(const Node& node);

/// Erases dead nodes, then constants that nothing reads. Returns how many of both went.
/// The graphs must be sorted.
size_t eraseDeadCode(Model& model);

/// The tensor that a Constant node gives, whichever attribute holds it. Null if it is sparse.
TensorPtr tensorOfConstantNode(const Node& node);

/// Replaces the Constant nodes in `graph` and within it by constants.
void liftConstantNodes(Graph& graph);

}  // namespace onnxopt
