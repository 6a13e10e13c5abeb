#pragma once

#include <optional>
#include <vector>

#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"

namespace onnxopt::attention {

/// How a mask that is added to reshaped scores, as in windowed attention, gets the scores' own
/// axes.
struct Regrouping {
  /// The target of an Expand. The model's inputs have these dimensions.
  Dims expansion;
  Reshaping reshaping;
};

/// Something that is added to the scores. A Where that replaces scores is no such mask, as it also
/// removes their NaNs and infinities.
struct Mask {
  Value* value;
  std::optional<Regrouping> regrouping = {};
};

/// Softmax(scale * query @ keys + masks) @ values, on [batch, heads, rows, columns] or without the
/// heads. Nothing else reads the scores or the probabilities.
struct DecomposedAttention {
  Value* query = nullptr;
  /// The keys as the MatMul reads them, with a column for each key.
  Value* keys = nullptr;
  Value* values = nullptr;
  double scale = 1;
  /// The masks, in the order in which they are added.
  std::vector<Mask> masks = {};
  const Node* softmax = nullptr;
  /// The Where that replaces rows of NaN among the probabilities by zeros, or null.
  Node* guard = nullptr;
  Value* result = nullptr;
};

std::optional<DecomposedAttention> attentionAround(const Node& softmax);

/// If `value` is another value times a number, or divided by one: that value, and the factor.
std::optional<ScalarOperation> scalingOf(const Value* value);

}  // namespace onnxopt::attention
