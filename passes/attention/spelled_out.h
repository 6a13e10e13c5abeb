#pragma once

#include <optional>
#include <vector>

#include "passes/attention/masks.h"

namespace onnxopt::attention {

/// Softmax(Mask(scale * query @ keys)) @ values, on [batch, heads, rows, columns] or without the
/// heads. Nothing else reads the scores or the probabilities.
struct SpelledOut {
  Value* query = nullptr;
  /// As the product reads them, with a column for each key.
  Value* keys = nullptr;
  Value* values = nullptr;
  double scale = 1;
  /// In the order in which they apply.
  std::vector<Mask> masks = {};
  const Node* softmax = nullptr;
  /// The Where of Where(IsNaN(p), 0, p), by which a row that hides every key gives zeros. Or null.
  Node* guard = nullptr;
  Value* result = nullptr;
};

std::optional<SpelledOut> attentionAround(const Node& softmax);

/// If `value` is another value times a number, or divided by one: that value, and the factor.
std::optional<ScalarOperation> scalingOf(const Value* value);

}  // namespace onnxopt::attention
