#pragma once

#include <optional>
#include <span>

#include "ir/builder/builder.h"

namespace onnxopt {

/// A way from one shape to another that takes at most one node and computes no target.
struct Reshaping {
  /// Identity stands for no node at all.
  Op op = Op::Identity;
  /// The target, the axes, or the axis.
  Ints operand = {};

  int nodeCount() const { return op == Op::Identity ? 0 : 1; }
  Value* apply(Builder& builder, Value* x) const;
};

/// The two shapes must have equally many elements on every run.
std::optional<Reshaping> planReshape(const Builder& builder, const Dims& from, const Dims& to);

/// What `value` is a reshape of, if the rank of that is known, or else `value` itself.
Value* sourceOfReshape(Value* value);

/// The operands that have the axes of the result, without bounds, indices, scales and the like.
std::span<const Use> dataOperandsOf(const Node& node);

/// Whether Builder::rebuild can adapt `node` to data operands whose axes are renamed, while its
/// other operands stay as they are.
bool canRebuild(const Node& node, const AxisRenaming& renaming);

/// The permutation that moves nothing.
Ints identityOf(size_t rank);

/// The permutation that undoes `permutation`.
Ints inverseOf(std::span<const int64_t> permutation);

/// Element `i` of the result is `items[permutation[i]]`. Of two permutations, it gives the one that
/// transposes by `items` and then by `permutation`.
template <typename List>
List permuted(const List& items, std::span<const int64_t> permutation) {
  List result;
  for (const int64_t index : permutation) result.push_back(items[index]);
  return result;
}

/// Transposes `x`, unless `permutation` moves nothing.
Value* transposeIfNeeded(Builder& builder, Value* x, Ints permutation);

}  // namespace onnxopt
