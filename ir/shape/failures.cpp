#include "ir/shape/failures.h"

#include <algorithm>
#include <numeric>

#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

bool provablyDiffer(Dim a, Dim b) {
  return provablyLessEqual(a + 1, b) || provablyLessEqual(b + 1, a);
}

bool cannotBroadcast(const Node& node) {
  return std::ranges::any_of(node.operands(), [&](const Use& use) {
    for (int64_t axis = -static_cast<int64_t>(use.value()->rank().value_or(0)); axis < 0; ++axis) {
      const Dim own = dimensionOf(use.value(), axis);
      if (own.lowerBound() > 1 && provablyDiffer(own, dimensionOf(node.output(), axis)))
        return true;
    }
    return false;
  });
}

bool hasOtherRank(const Value* value, size_t rank) { return value->rank().value_or(rank) != rank; }

bool hasBadAxes(const Node& node) {
  const auto axes = listOperand(node, "axes", 1);
  const size_t added = axes && node.is(Op::Unsqueeze) ? axes->size() : 0;
  return axes && std::ranges::any_of(*axes, [&](int64_t axis) {
           return !normalizeAxis(axis, *node.input(0)->rank() + added) ||
                  (node.is(Op::Squeeze) && provablyDiffer(dimensionOf(node.input(0), axis), 1));
         });
}

bool splitsUnevenly(const Node& split) {
  const auto axis = axisOf(split);
  const auto sizes = listOperand(split, "split", 1);
  if (!axis || !sizes || sizes->empty()) return !axis;
  return provablyDiffer(std::accumulate(sizes->begin(), sizes->end(), Dim(0)),
                        dimensionOf(split.input(0), *axis));
}

bool gathersOutOfRange(const Node& gather) {
  const auto axis = axisOf(gather);
  const auto index = intOf(gather.input(1));
  if (!axis || !index || gather.output()->shape() == nullptr) return !axis;
  const auto size = dimensionOf(gather.input(0), *axis).constant();
  return size && !normalizeAxis(*index, *size) && product(*gather.output()->shape()).isPositive();
}

}  // namespace

bool mustFail(const Node& node) {
  const Value* x = node.input(0);
  if (x == nullptr || x->shape() == nullptr || node.output() == nullptr) return false;
  switch (node.op()) {
    case Op::MatMul:
      return provablyDiffer(dimensionOf(x, -1),
                            dimensionOf(node.input(1), node.input(1)->rank() == 1 ? -1 : -2));
    case Op::Gemm:
      return x->rank() > 2 || hasOtherRank(node.input(1), 2);
    case Op::Conv:
      return hasOtherRank(node.input(1), *x->rank());
    case Op::Reshape:
      return node.output()->shape() != nullptr &&
             provablyDiffer(product(*x->shape()), product(*node.output()->shape()));
    case Op::Transpose:
      return !permutationOf(node);
    case Op::Squeeze:
    case Op::Unsqueeze:
      return hasBadAxes(node);
    case Op::Split:
      return splitsUnevenly(node);
    case Op::Gather:
      return gathersOutOfRange(node);
    default:
      return isBroadcasting(node.op()) && cannotBroadcast(node);
  }
}

}  // namespace onnxopt
