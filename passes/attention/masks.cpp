#include "passes/attention/masks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/ops/operands.h"
#include "passes/attention/staircase.h"
#include "passes/framework/input_dimensions.h"

namespace onnxopt::attention {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Adding a score to a number below this gives that number, in float.
constexpr double kAbsorbingFill = -1e30;
/// Below this a key gets no weight, as long as another one is not hidden.
constexpr double kHidingFill = -1e9;

double largestOf(DType dtype) {
  constexpr double kLargestHalf = 65504;
  return dtype == DType::Float16 ? kLargestHalf : std::numeric_limits<float>::max();
}

/// A bound on the absolute values of a tensor's elements.
struct Magnitude {
  double finite = kInfinity;
  /// Whether there may also be an infinity or a NaN.
  bool mayBeInfinite = true;

  static Magnitude of(double number) {
    return std::isfinite(number) ? Magnitude{std::abs(number), false} : Magnitude{0, true};
  }
  Magnitude either(Magnitude other) const {
    return {std::max(finite, other.finite), mayBeInfinite || other.mayBeInfinite};
  }
  Magnitude plus(Magnitude other) const {
    return {finite + other.finite, mayBeInfinite || other.mayBeInfinite};
  }
  Magnitude times(Magnitude other) const {
    return {finite * other.finite, mayBeInfinite || other.mayBeInfinite};
  }
  Magnitude storedAs(DType dtype) const {
    // The narrower types are not told apart. Some round the lowest float to -inf.
    if (dtype != DType::Float16 && dtype != DType::Float && dtype != DType::Double) return {};
    return finite <= largestOf(dtype) ? *this : Magnitude{largestOf(dtype), true};
  }
};

Magnitude magnitudeOfConstant(const Tensor& tensor) {
  const auto numbers =
      tensor.elementCount() <= kMostMaskElements ? tensor.toDoubles() : std::nullopt;
  if (!numbers) return {};
  Magnitude magnitude = Magnitude::of(0);
  for (const double number : *numbers) magnitude = magnitude.either(Magnitude::of(number));
  return magnitude;
}

Magnitude magnitudeOf(const Value* value, int depth);

Magnitude magnitudeOfResult(const Node& node, int depth) {
  const auto operand = [&](size_t index) { return magnitudeOf(node.input(index), depth - 1); };
  if (onlyCopies(node.op()) || node.is(op::Cast) || node.is(op::Trilu)) return operand(0);
  if (node.is(op::Where)) return operand(1).either(operand(2));
  if (node.is(op::Add) || node.is(op::Sub)) return operand(0).plus(operand(1));
  if (node.is(op::Mul)) return operand(0).times(operand(1));
  const auto fill = fillOf(node.output());
  return fill ? Magnitude::of(*fill) : Magnitude();
}

Magnitude magnitudeOf(const Value* value, int depth) {
  if (value->dtype() == DType::Bool) return Magnitude::of(1);
  if (isInteger(value->dtype())) return Magnitude::of(std::ldexp(1, bitWidth(value->dtype())));
  Magnitude magnitude;
  if (value->constant() != nullptr) {
    magnitude = magnitudeOfConstant(*value->constant());
  } else if (value->producer() != nullptr && depth > 0) {
    magnitude = magnitudeOfResult(*value->producer(), depth);
  }
  return magnitude.storedAs(value->dtype());
}

/// The fill that, added to the scores, does what `mask` does.
double addedFill(const Mask& mask, DType dtype) {
  return *mask.fill <= kAbsorbingFill ? *mask.fill : -largestOf(dtype) / 2;
}

Magnitude magnitudeOfBias(std::span<const Mask> masks, DType dtype) {
  constexpr int kDepth = 8;
  Magnitude bias = Magnitude::of(0);
  for (const Mask& mask : masks) {
    bias = mask.fill ? bias.either(Magnitude::of(*mask.fill))
                     : bias.plus(magnitudeOf(mask.value, kDepth)).storedAs(dtype);
  }
  return bias;
}

/// The bias, if it is a staircase.
std::optional<Staircase> staircaseOfBias(std::span<const Mask> masks) {
  std::optional<Staircase> stairs = masks.size() == 1 ? staircaseOf(masks[0].value) : std::nullopt;
  if (!stairs || !masks[0].fill) return stairs;
  return stairs->mapped([mask = masks[0]](double condition) {
    return (condition != 0) == mask.keepsWhereTrue ? 0 : *mask.fill;
  });
}

Value* regrouped(Builder& builder, Value* mask, const Regrouping& regrouping) {
  Value* target = InputDimensions(builder.model()).build(builder, regrouping.expansion);
  return regrouping.reshaping.apply(builder, builder.create(op::Expand, {mask, target}));
}

}  // namespace

bool amountToBias(std::span<const Mask> masks, DType dtype) {
  // A row that is all fill must stay flat, so the fill has to absorb the scores. A smaller fill can
  // be swapped for one that does, unless another mask competes with it.
  const double limit = masks.size() == 1 && dtype == DType::Float ? kHidingFill : kAbsorbingFill;
  return std::ranges::all_of(masks,
                             [&](const Mask& mask) { return !mask.fill || *mask.fill <= limit; });
}

Value* buildBias(Builder& builder, std::span<const Mask> masks, DType dtype) {
  Value* bias = nullptr;
  for (const Mask& mask : masks) {
    if (!mask.fill) {
      Value* addend =
          mask.regrouping ? regrouped(builder, mask.value, *mask.regrouping) : mask.value;
      bias = bias != nullptr ? builder.create(op::Add, {bias, addend}) : addend;
      continue;
    }
    Value* kept = bias != nullptr ? bias : builder.scalar(dtype, 0);
    Value* fill = builder.scalar(dtype, addedFill(mask, dtype));
    if (!mask.keepsWhereTrue) std::swap(kept, fill);
    bias = builder.create(op::Where, {mask.value, kept, fill});
  }
  return bias;
}

bool mayHoldLowest(std::span<const Mask> masks, DType dtype) {
  return magnitudeOfBias(masks, dtype).finite >= largestOf(dtype);
}

bool mayHideRow(std::span<const Mask> masks, DType dtype) {
  if (!magnitudeOfBias(masks, dtype).mayBeInfinite) return false;
  // Under a staircase, every query sees the first key.
  const auto stairs = staircaseOfBias(masks);
  return !stairs || !stairs->offset.isNonNegative() || !std::isfinite(stairs->lower);
}

Dim causalOffsetOf(std::span<const Mask> masks, const Value* scores) {
  const auto stairs = staircaseOfBias(masks);
  const bool isCausal = stairs && stairs->lower == 0 && stairs->upper <= kHidingFill &&
                        sameMatrixSize(masks[0].value, scores);
  return isCausal ? stairs->offset : Dim();
}

Value* buildRowMaxima(Builder& builder, Value* bias) {
  const int64_t rank = std::ssize(*bias->shape());
  return rank == 0 ? bias : builder.reduce(op::ReduceMax, bias, {rank - 1}, /*keepDims=*/true);
}

Value* zeroHiddenRows(Builder& builder, Value* result, Value* bias) {
  Value* maxima = buildRowMaxima(builder, bias);
  Value* seesKey = builder.create(op::Greater, {maxima, builder.scalar(bias->dtype(), -kInfinity)});
  return builder.create(op::Where, {seesKey, result, builder.scalar(result->dtype(), 0)});
}

}  // namespace onnxopt::attention
