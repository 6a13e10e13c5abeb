#pragma once

#include <cstdint>

#include "ir/builder/builder.h"

// A rotary embedding turns pairs of elements of the last axis. When decomposed, its tables hold
// each cosine or sine twice, once for each element of the pair. RotaryEmbedding takes them once.

namespace onnxopt::attention {

enum class Pairing : uint8_t {
  /// Element i and element i + half.
  Halves,
  /// Elements 2 * i and 2 * i + 1.
  Neighbours,
};

bool worksOnLastAxis(const Node& node);

/// Half of the last dimension, or 0 if that is not a constant and even.
int64_t halfWidthOf(const Value* value);

/// Whether the two elements of each pair are equal.
bool hasEqualPairs(const Value* table, Pairing pairing);

/// The first element of each pair, of a table that hasEqualPairs.
Value* buildFirstOfPairs(Builder& builder, Value* table, Pairing pairing);

}  // namespace onnxopt::attention
