#include "passes/lower/decomposer.h"

#include <algorithm>
#include <limits>

#include "ir/ops/operands.h"
#include "ir/shape/reshape.h"

namespace onnxopt::lower {
namespace {

/// Whether each 0 that `sizes` may hold would copy a 0 from `x`. None stands beside a -1.
bool copiesOnlyZeros(const Dims& sizes, const Value* x) {
  if (std::ranges::count(sizes, Dim(-1)) > 0) return true;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    const Dim size = sizes[axis];
    const Dim copied = dimensionOf(x, axis);
    if (!size.isPositive() &&
        !(size.isKnown() && copied.isKnown() && zeroImpliesZero(size, copied)))
      return false;
  }
  return true;
}

}  // namespace

double largestFiniteOf(DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return 0x1.ffcp15;
    case DType::BFloat16:
      return 0x1.fep127;
    case DType::Float:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

Value* Decomposer::integer(int64_t number) {
  return constant(Tensor::fromInts(DType::Int64, {}, Ints{number}));
}

Value* Decomposer::sizeOf(Value* x, int64_t axis) {
  if (const auto size = dimensionOf(x, axis).constant()) return integer(*size);
  return gather(create(Op::Shape, {x}), integer(axis));
}

Value* Decomposer::reshapeTo(Value* x, Value* target) {
  const std::optional<Dims> sizes = contentsOf(target);
  if (sizes && std::ranges::all_of(*sizes, &Dim::isNonNegative)) {
    if (const auto fixed = constantReshapeTarget(x->shape(), *sizes)) return reshape(x, *fixed);
  }
  if (sizes && copiesOnlyZeros(*sizes, x)) return create(Op::Reshape, {x, target});
  if (targetOpset_ >= 14) return create(Op::Reshape, {x, target}, {{"allowzero", int64_t{1}}});
  if (opset() < firstOpset(Op::Expand)) return nullptr;
  // Broadcasting puts a 0 wherever the target has one, so that there is a 0 to copy.
  Value* zerosAndOnes = cast(cast(target, DType::Bool), DType::Int64);
  return create(Op::Reshape, {create(Op::Expand, {reshape(x, {-1}), zerosAndOnes}), target});
}

void Decomposer::created(Node& node) {
  if (!name_.empty() && node.name.empty()) node.name = name_ + "/" + node.opName().type;
}

}  // namespace onnxopt::lower
