#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <span>

#include "ir/node.h"

// What the simplifying rules ask about the nodes around their root. Each answer takes bounded time.

namespace onnxopt {

/// The most readers of a value, or operands of a node, that a rule looks through.
inline constexpr size_t kMostSiblings = 64;

/// Whether Reshape, Transpose, Gather, Slice, Split and Concat all take tensors of this type.
bool isMovable(DType dtype);

/// The producer of `value`, if it dies with `reader`. One in an outer graph does not count: work
/// taken from there might run on every trip of a loop.
Node* exclusiveProducer(const Value* value, const Node& reader);

/// Whether `node` lies between a DequantizeLinear and a QuantizeLinear.
bool isInQuantizedGroup(const Node& node);

/// Whether a list attribute holds nothing but `expected`.
bool isAbsentOrAll(const Node& node, std::string_view attribute, int64_t expected);

/// The number that fills `value`, whose shape may be dynamic.
std::optional<double> fillOf(const Value* value);

/// The operands whose elements reach the output, without axes, bounds, indices and the like.
std::span<const Use> dataOperandsOf(const Node& node);

/// A root and some of the nodes above it, whose results nothing else reads.
class Region {
 public:
  /// A value from outside that the region reads as data.
  struct Input {
    Value* value;
    size_t reads;
  };

  explicit Region(Node& root) { add(root); }

  /// The root first, and each node after its readers.
  std::span<Node* const> nodes() const { return nodes_; }
  std::span<const Input> inputs() const { return inputs_; }
  /// Whether `input` is computed for the region alone, in the root's graph.
  bool owns(const Input& input) const;

  /// Takes in the nearest producer that `accepts`. False if there is none or the region is full.
  bool grow(absl::FunctionRef<bool(const Node&)> accepts);

 private:
  static constexpr size_t kMostNodes = 16;

  bool ownsAllOutputsOf(const Node& node) const;
  void add(Node& node);

  absl::InlinedVector<Node*, kMostNodes> nodes_;
  absl::InlinedVector<Input, 8> inputs_;
};

}  // namespace onnxopt
