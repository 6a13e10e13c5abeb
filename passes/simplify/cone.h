#pragma once

#include <absl/functional/function_ref.h>

#include <span>

#include "ir/node.h"

namespace onnxopt::simplify {

/// A fanout-free cone: a root and some of the nodes above it, whose results nothing else reads.
class Cone {
 public:
  /// A value from outside that the cone reads as data.
  struct Input {
    Value* value;
    size_t reads;
  };

  explicit Cone(Node& root) { add(root); }

  /// The root first, and each node after its readers.
  std::span<Node* const> nodes() const { return nodes_; }
  std::span<const Input> inputs() const { return inputs_; }
  /// Whether `input` is computed for the cone alone, in the root's graph.
  bool owns(const Input& input) const;

  /// Takes in the nearest producer that `accepts`. False if there is none or the cone is full.
  bool grow(absl::FunctionRef<bool(const Node&)> accepts);

 private:
  static constexpr size_t kMostNodes = 16;

  bool ownsAllOutputsOf(const Node& node) const;
  void add(Node& node);

  absl::InlinedVector<Node*, kMostNodes> nodes_;
  absl::InlinedVector<Input, 8> inputs_;
};

}  // namespace onnxopt::simplify
