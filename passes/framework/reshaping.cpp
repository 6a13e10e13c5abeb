#include "passes/framework/reshaping.h"

#include <algorithm>
#include <numeric>

#include "ir/shape/reshape.h"

namespace onnxopt {
namespace {

/// The axes of `longer` whose removal leaves `shorter`, if they all have size 1.
std::optional<Ints> unitAxesBetween(const Dims& longer, const Dims& shorter) {
  Ints axes;
  size_t matched = 0;
  for (size_t i = 0; i < longer.size(); ++i) {
    if (matched < shorter.size() && longer[i] == shorter[matched]) {
      ++matched;
    } else if (longer[i] == 1) {
      axes.push_back(static_cast<int64_t>(i));
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.size() ? std::optional(axes) : std::nullopt;
}

std::optional<int64_t> flattenAxisBetween(std::span<const Dim> from, const Dims& to) {
  for (size_t axis = 0; to.size() == 2 && axis <= from.size(); ++axis) {
    if (product(from.first(axis)) == to[0] && product(from.subspan(axis)) == to[1]) return axis;
  }
  return std::nullopt;
}

}  // namespace

Value* Reshaping::apply(Builder& builder, Value* x) const {
  switch (op) {
    case Op::Unsqueeze:
      return builder.unsqueeze(x, operand);
    case Op::Squeeze:
      return builder.squeeze(x, operand);
    case Op::Reshape:
      return builder.reshape(x, operand);
    case Op::Flatten:
      return builder.create(op, {x}, {{"axis", operand[0]}});
    default:
      return x;
  }
}

std::optional<Reshaping> planReshape(const Builder& builder, const Dims& from, const Dims& to) {
  if (from == to) return Reshaping{};
  if (auto axes = unitAxesBetween(to, from); axes && builder.has(Op::Unsqueeze))
    return Reshaping{Op::Unsqueeze, std::move(*axes)};
  if (auto axes = unitAxesBetween(from, to); axes && builder.has(Op::Squeeze))
    return Reshaping{Op::Squeeze, std::move(*axes)};
  if (auto target = constantReshapeTarget(&from, to); target && builder.has(Op::Reshape)) {
    return Reshaping{Op::Reshape, std::move(*target)};
  }
  // Before opset 9, Flatten takes only floats.
  const auto axis = builder.opset() >= 9 && builder.has(Op::Flatten) ? flattenAxisBetween(from, to)
                                                                     : std::nullopt;
  return axis ? std::optional(Reshaping{Op::Flatten, {*axis}}) : std::nullopt;
}

Value* sourceOfReshape(Value* value) {
  const Node* producer = value->producer();
  const bool reshaped =
      producer != nullptr && isReshaping(producer->op()) && producer->input(0)->rank();
  return reshaped ? producer->input(0) : value;
}

std::span<const Use> dataOperandsOf(const Node& node) {
  const Flow flow = flowOf(node.op());
  const bool all = flow == Flow::Elementwise || flow == Flow::Concat;
  return all ? node.operands() : node.operands().first(1);
}

bool canRebuild(const Node& node, const AxisRenaming& renaming) {
  if (!remappedArguments(node, renaming)) return false;
  const std::span<const Use> data = dataOperandsOf(node);
  if (std::ranges::count(data, nullptr, &Use::value) > 0) return false;
  // The scale of a normalization broadcasts, and may do so along axes that move.
  return flowOf(node.op()) != Flow::FromAxis ||
         std::ranges::all_of(node.operands().subspan(data.size()), [&](const Use& use) {
           if (use.value() == nullptr) return true;
           const auto axes = independentAxes(node, use.index());
           return axes && std::ranges::count(*axes, kNoAxis) == std::ssize(*axes);
         });
}

Ints identityOf(size_t rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

Ints inverseOf(std::span<const int64_t> permutation) {
  Ints inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  return inverse;
}

Value* transposeIfNeeded(Builder& builder, Value* x, Ints permutation) {
  return std::ranges::is_sorted(permutation) ? x : builder.transpose(x, std::move(permutation));
}

}  // namespace onnxopt
