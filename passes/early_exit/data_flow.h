#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace onnxopt::early_exit {

/// The position of a node in its graph.
using Step = size_t;

/// A snapshot of one sorted graph with inferred types: its nodes by position, what they read and
/// what they cost. A node with subgraphs reads all that they capture.
class DataFlow {
 public:
  explicit DataFlow(Graph& graph);

  Graph& graph() const { return *graph_; }
  size_t size() const { return entries_.size(); }
  Node& node(Step step) const { return *entries_[step].node; }
  /// The node's inputs in their places, nulls included, then its captures.
  std::span<Value* const> reads(Step step) const { return entries_[step].reads; }
  double flops(Step step) const { return entries_[step].flops; }
  /// Absent for null, and for a value that no node of this graph produces.
  std::optional<Step> producerOf(const Value* value) const;

  /// The FLOPs on the costliest path that leads to `value`, and one for each node on it.
  double depthOf(const Value* value) const;
  /// Whether the elements of `value` depend on a matrix product or the like. True for a
  /// classifier's output, and false for a mask.
  bool isLearned(const Value* value) const;
  /// For each of `values`, the FLOPs that it and all those before it take together.
  std::vector<double> cumulativeFlops(std::span<Value* const> values) const;

 private:
  struct Entry {
    Node* node;
    Values reads;
    double flops;
    double depth = 0;
    bool isLearned = false;
  };

  Graph* graph_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<const Node*, Step> steps_;
};

}  // namespace onnxopt::early_exit
