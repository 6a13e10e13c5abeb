#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/dim.h"
#include "ir/tensor/tensor.h"

namespace onnxopt::simplify {

/// How any run of reshapes and Transposes reorders a tensor's elements: as one Transpose of
/// factors, which need not be the axes of any of the shapes on the way. No factor is 1.
///
/// A reshape reorders nothing, so only the Transposes have to be applied. Factors are cut by exact
/// division of polynomials. That holds on every run on which the tensor has elements, and on the
/// others there is no order to get wrong.
class Shuffle {
 public:
  /// The sizes of the factors, in the order of the result.
  const Dims& sizes() const { return sizes_; }
  /// For each of them, its position in the source.
  const Ints& order() const { return order_; }
  bool movesNothing() const { return order_.size() <= 1; }

  /// This, followed by a Transpose of the result seen as `shape`. Absent if the axes cut across the
  /// factors, as those of [3, 2] do across [2, 3].
  std::optional<Shuffle> thenTranspose(const Dims& shape,
                                       std::span<const int64_t> permutation) const;
  /// The same reordering, with factors cut wherever an axis of the result's `shape` ends.
  std::optional<Shuffle> cutAlong(const Dims& shape) const;
  Shuffle inverse() const;

 private:
  /// Returns the first factor of each axis, and then the number of factors.
  std::optional<std::vector<size_t>> cut(const Dims& shape);
  void split(size_t factor, Dim major, Dim minor);
  void joinNeighbors();

  Dims sizes_;
  Ints order_;
};

}  // namespace onnxopt::simplify
