#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/padding/row_attention.h"

namespace onnxopt::padding {

/// How a packed node reads an operand.
enum class OperandUse : uint8_t {
  /// As it is: a weight, or anything else that is the same for all tokens.
  Whole,
  /// In packed form, as it has features for each token.
  Packed,
  /// Broadcast to all tokens, then packed: a mask, or the embeddings of positions.
  Spread,
};

/// A node that acts on each token alone, or the last node of an attention.
struct PackedNode {
  Node* node;
  /// The layout of its results.
  TokenAxes tokenAxes;
  absl::InlinedVector<OperandUse, 4> operands;
  /// The attention that ends in this node, if one does. `operands` is then empty.
  std::optional<RowAttention> attention = {};

  bool multiplies() const { return attention || isProduct(node->op()); }
};

/// What to pack in one graph.
struct PackingPlan {
  const TokenLayouts* layouts;
  /// In topological order.
  std::vector<PackedNode> nodes;
};

/// The nodes to compute on real tokens only: first those of the main graph, which start with
/// `embedding`, then those of each branch that has some. Empty if the embedding cannot be packed.
///
/// Connected nodes are taken or left together, and taken if they hold the embedding or a product:
/// cheaper work would not repay packing and unpacking. Attention is taken unless `indicators` is
/// null. `attentionObstacle` is set to the first reason for leaving one that is found.
std::vector<PackingPlan> planPacking(Node& embedding, const TokenLayouts& layouts,
                                     const PaddingIndicators* indicators,
                                     std::string& attentionObstacle);

}  // namespace onnxopt::padding
