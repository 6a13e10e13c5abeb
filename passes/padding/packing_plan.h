#pragma once

#include <vector>

#include "passes/padding/token_layout.h"

namespace onnxopt::padding {

/// How a packed node reads an operand.
enum class OperandUse : uint8_t {
  /// As it is: a weight, or anything else that is the same for all tokens.
  Whole,
  /// Packed: it has a row for each token.
  Rows,
  /// Broadcast to a row for each token, then packed: a mask, or the embeddings of positions.
  Spread,
};

/// A node that acts on each token alone.
struct PackedNode {
  Node* node;
  /// The layout of its results.
  TokenRows rows;
  absl::InlinedVector<OperandUse, 4> operands;
};

/// The nodes to compute on real tokens only, in topological order, starting with `embedding`.
/// Connected ones are taken or left together, and taken if they hold the embedding or a product:
/// cheaper work would not repay packing and unpacking. Empty if the embedding cannot be packed.
std::vector<PackedNode> planPacking(Node& embedding, const TokenLayouts& layouts);

}  // namespace onnxopt::padding
