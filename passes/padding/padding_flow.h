#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/padding/mask_values.h"

namespace onnxopt::padding {

/// A node that selects a few positions of its first operand, as first-token pooling does. Which
/// ones is known before the embedding runs.
struct PositionRead {
  const Node* node;
  /// The layout of that operand.
  TokenLayout layout;
};

/// Where the values at padded positions go. Packing changes those values, and no others.
struct PaddingFlow {
  /// The first place where they may reach other results, for messages. Empty if there is none.
  std::string leak;
  /// Reads of single positions. They are no leak: a batch in which they hit padding runs in full.
  std::vector<PositionRead> reads;
  /// Whether a mask hides padding only beside a real token, as under a Softmax over a whole row.
  bool needsTokenInEachRow = false;
};

/// Follows the padded positions from `embedding`, in linear time. `outputs` will be zeroed there.
PaddingFlow followPadding(const Node& embedding, const TokenLayouts& layouts,
                          const PaddingIndicators& indicators,
                          std::span<const TokenOutput> outputs);

}  // namespace onnxopt::padding
