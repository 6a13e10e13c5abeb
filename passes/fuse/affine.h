#pragma once

#include <optional>
#include <vector>

#include "ir/node.h"

namespace onnxopt::fuse {

/// x * scale + shift, with one pair of numbers for a whole tensor or one for each index of an axis.
struct Affine {
  /// Empty for none. Where both are present they are equally long.
  std::vector<double> scale = {};
  std::vector<double> shift = {};
  /// The axis, as the number of axes that follow it, which broadcasting does not change.
  size_t axesAfter = 0;

  size_t channels() const { return std::max(scale.size(), shift.size()); }
  bool isUniform() const { return channels() == 1; }
  /// Whether it is one factor and nothing else.
  bool isFactor() const { return scale.size() == 1 && shift.empty(); }
  /// Whether applying it never rounds.
  bool isExact() const;
  /// Whether some factor is zero.
  bool erasesChannel() const;
  /// The same numbers along another axis.
  Affine along(size_t newAxesAfter) const { return {scale, shift, newAxesAfter}; }
  Affine withoutShift() const { return {scale, {}, axesAfter}; }

  bool operator==(const Affine&) const = default;
};

struct AffineOperation {
  Value* x;
  Affine affine;
};

/// What a floating-point Add, Sub, Mul, Div, Neg or BatchNormalization does to its one operand that
/// is not constant, if it keeps that operand's shape. Absent if a factor is zero, or a number so
/// large that it is there to overflow, to mask or to round.
std::optional<AffineOperation> affineOperationOf(const Node& node);

/// Whether `constant` may be rewritten to take in `step`. A large one may not while `step` is in a
/// long run of affine operations, as rewriting it for each of them would take quadratic time.
bool mayRewriteFor(const Node& step, const Tensor& constant);

/// Whether `node` is a BatchNormalization that uses its stored statistics, one for each channel.
bool isInferenceBatchNorm(const Node& node);

/// `affine` applied to a floating-point tensor, in double precision. A tensor of one element grows
/// to one for each channel. Null if data is missing, or if the result would overflow, lose an
/// offset that all channels share, or leave a channel with only subnormal numbers. A factor turns
/// no element into zero.
TensorPtr mapped(const Tensor& tensor, const Affine& affine);

/// `numbers` as a tensor that broadcasts along the axis that `axesAfter` axes follow.
TensorPtr channelTensor(DType dtype, std::span<const double> numbers, size_t axesAfter);

/// Whether `operand` is a constant that varies along no axis but that one.
bool isPerChannel(const Value* operand, size_t axesAfter);

}  // namespace onnxopt::fuse
