#include "passes/attention/staircase.h"

#include <algorithm>
#include <utility>

#include "ir/ops/operands.h"
#include "passes/framework/match.h"

namespace onnxopt::attention {
namespace {

using MaybeStairs = std::optional<Staircase>;

constexpr int kStaircaseDepth = 8;

Dim onlyElementOf(const Value* value) {
  const auto contents = contentsOf(value);
  return contents && contents->size() == 1 ? contents->front() : Dim();
}

/// The first element of an integer tensor whose elements count up by one. Unknown for any other.
Dim firstPositionOf(const Value* value, int depth) {
  const Node* node = value->producer();
  if (node == nullptr || depth == 0 || value->dtype() != DType::Int64) return {};
  if (node->is(op::Range))
    return intOf(node->input(2)) == 1 ? onlyElementOf(node->input(0)) : Dim();
  if (isReshaping(node->op())) return firstPositionOf(node->input(0), depth - 1);
  for (size_t side = 0; side < 2 && node->is(op::Add); ++side) {
    const Dim shift = onlyElementOf(node->input(side));
    if (shift.isKnown()) return shift + firstPositionOf(node->input(1 - side), depth - 1);
  }
  return {};
}

bool liesAlong(const Value* value, int64_t axis) {
  return value->rank() && dimensionOf(value, axis) == product(*value->shape()) &&
         (axis == -1 || dimensionOf(value, -1) == 1);
}

MaybeStairs staircaseOfComparison(const Node& comparison) {
  const Value* columns = comparison.input(0);
  const Value* rows = comparison.input(1);
  bool isLess = comparison.is(op::Less) || comparison.is(op::LessOrEqual);
  if (!liesAlong(rows, -2)) {
    std::swap(columns, rows);
    isLess = !isLess;
  }
  if (!liesAlong(rows, -2) || !liesAlong(columns, -1)) return std::nullopt;
  const Dim shift =
      firstPositionOf(rows, kStaircaseDepth) - firstPositionOf(columns, kStaircaseDepth);
  if (!shift.isKnown()) return std::nullopt;
  const bool isStrict = comparison.is(op::Less) || comparison.is(op::Greater);
  return isLess ? Staircase{isStrict ? shift - 1 : shift, 1, 0}
                : Staircase{isStrict ? shift : shift - 1, 0, 1};
}

MaybeStairs staircaseOfTrilu(const Node& trilu) {
  const auto fill = fillOf(trilu.input(0));
  const Dim diagonal = trilu.input(1) != nullptr ? onlyElementOf(trilu.input(1)) : 0;
  if (!fill || !diagonal.isKnown()) return std::nullopt;
  return trilu.intAttribute("upper", 1) != 0 ? Staircase{diagonal - 1, 0, *fill}
                                             : Staircase{diagonal, *fill, 0};
}

MaybeStairs staircaseOfConstant(const Tensor& tensor) {
  if (tensor.rank() < 2 || tensor.elementCount() == 0 || tensor.elementCount() > kMostMaskElements)
    return std::nullopt;
  const auto numbers = tensor.toDoubles();
  if (!numbers) return std::nullopt;
  const int64_t rows = tensor.dims()[tensor.rank() - 2];
  const int64_t columns = tensor.dims().back();
  const double lower = numbers->front();
  const double upper = (*numbers)[columns - 1];
  const int64_t offset = std::count(numbers->begin(), numbers->begin() + columns, lower) - 1;
  for (int64_t i = 0; i < tensor.elementCount(); ++i) {
    const bool isLower = i % columns <= (i / columns % rows) + offset;
    if ((*numbers)[i] != (isLower ? lower : upper)) return std::nullopt;
  }
  return Staircase{offset, lower, upper};
}

MaybeStairs staircaseWithin(const Value* value, int depth) {
  if (value->constant() != nullptr) return staircaseOfConstant(*value->constant());
  const Node* node = value->producer();
  if (node == nullptr || depth == 0 || node->input(0) == nullptr) return std::nullopt;
  if (node->is(op::Trilu)) return staircaseOfTrilu(*node);
  if (node->is(op::Less) || node->is(op::LessOrEqual) || node->is(op::Greater) ||
      node->is(op::GreaterOrEqual)) {
    return staircaseOfComparison(*node);
  }
  const Value* operand = node->input(0);
  const MaybeStairs stairs =
      sameMatrixSize(operand, value) ? staircaseWithin(operand, depth - 1) : std::nullopt;
  if (!stairs || isReshaping(node->op()) || node->is(op::Expand)) return stairs;
  const auto pick = [&](double ifTrue, double ifFalse) {
    return stairs->mapped([&](double condition) { return condition != 0 ? ifTrue : ifFalse; });
  };
  if (node->is(op::Not)) return pick(0, 1);
  if (node->is(op::Cast) && value->dtype() == DType::Bool) return pick(1, 0);
  if (node->is(op::Cast) && isLossless(operand->dtype(), value->dtype())) return stairs;
  if (!node->is(op::Where)) return std::nullopt;
  const auto ifTrue = fillOf(node->input(1));
  const auto ifFalse = fillOf(node->input(2));
  return ifTrue && ifFalse ? MaybeStairs(pick(*ifTrue, *ifFalse)) : std::nullopt;
}

}  // namespace

MaybeStairs staircaseOf(const Value* value) { return staircaseWithin(value, kStaircaseDepth); }

bool sameMatrixSize(const Value* a, const Value* b) {
  return dimensionOf(a, -1) == dimensionOf(b, -1) && dimensionOf(a, -2) == dimensionOf(b, -2);
}

}  // namespace onnxopt::attention
