#pragma once

#include <optional>
#include <span>

#include "passes/framework/builder.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"

// What can be told of attention masks without running them. Scores are taken to be finite, and far
// smaller than the numbers by which a mask hides a key.

namespace onnxopt::attention {

/// How a mask that is added to reshaped scores, as in windowed attention, gets the scores' own
/// axes.
struct Regrouping {
  /// The target of an Expand. The model's inputs have these dimensions.
  Dims expansion;
  Reshaping reshaping;
};

/// Something added to the scores or, with a `fill`, a condition that picks between the two.
struct Mask {
  Value* value;
  std::optional<double> fill = {};
  bool keepsWhereTrue = true;
  std::optional<Regrouping> regrouping = {};
};

/// Whether adding one tensor to scores of `dtype` can do what `masks` do.
bool amountToBias(std::span<const Mask> masks, DType dtype);
/// That tensor. There must be a mask.
Value* buildBias(Builder& builder, std::span<const Mask> masks, DType dtype);

/// Whether the bias may be the lowest finite number somewhere.
bool mayHoldLowest(std::span<const Mask> masks, DType dtype);
/// Whether it may be -inf for all the keys of a query, which makes Softmax give NaN.
bool mayHideRow(std::span<const Mask> masks, DType dtype);
/// The `offset` for which `masks` only hide key j from query i wherever j > i + offset. Unknown if
/// they do something else.
Dim causalOffsetOf(std::span<const Mask> masks, const Value* scores);

/// The largest element in each row of `bias`, keeping the axis.
Value* buildRowMaxima(Builder& builder, Value* bias);
/// `result` with zeros for each query from which `bias` hides every key.
Value* zeroHiddenRows(Builder& builder, Value* result, Value* bias);

}  // namespace onnxopt::attention
