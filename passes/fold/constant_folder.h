#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <span>
#include <vector>

#include "passes/eval/interpreter.h"

namespace onnxopt {
class Rewriter;
}  // namespace onnxopt

namespace onnxopt::fold {

/// Replaces nodes that depend only on constants by their results, within the fold limit.
///
/// A node whose result is too large to store, or is a sequence, is deferred: it stays, and a later
/// node may be folded through it. So a small slice of a large Expand folds, and so do the slices
/// and the Concat that reorder a weight, none of which releases it alone.
class ConstantFolder {
 public:
  enum class Scope : uint8_t {
    /// Whatever does not transpose, slice or concatenate a weight beyond the fold limit.
    Computation,
    /// Whatever reads such a weight.
    Weights,
  };

  explicit ConstantFolder(Scope scope) : scope_(scope) {}

  /// Call it on each node, producers first. O(1) for a node that depends on an input.
  bool fold(Node& node, Rewriter& rewriter);

  /// Folds all of `nodes` or none, and weighs what they add against what they release together.
  /// Those that compute the same share one result. None of them may depend on another.
  bool foldTogether(std::span<Node* const> nodes, Rewriter& rewriter);

 private:
  struct Cone;
  struct Record {
    bool deferred = false;
    bool failed = false;
    /// The hash of the node's subgraphs when it was last tried.
    size_t bodyHash = 0;
    /// The size of each output, once it has been evaluated and found too large.
    std::vector<uint64_t> measuredBytes = {};
  };

  bool isAvailable(const Value* value) const;
  bool isCandidate(const Node& node) const;
  bool addToCone(Node& node, Cone& cone) const;
  std::optional<uint64_t> resultBytes(std::span<Node* const> roots) const;
  bool evaluate(std::span<Node* const> roots, const Cone& cone, Rewriter& rewriter);
  bool store(std::span<Node* const> roots, const Cone& cone, Rewriter& rewriter);
  bool fits(std::span<Node* const> roots, const Cone& cone, Rewriter& rewriter) const;
  void defer(std::span<Node* const> roots);

  Scope scope_;
  absl::flat_hash_map<const Node*, Record> records_;
  std::optional<Interpreter> interpreter_;
};

/// Makes the readers of `value` read a new constant of the same name, and returns it.
Value* replaceByConstant(Value* value, TensorPtr tensor, Rewriter& rewriter);

}  // namespace onnxopt::fold
