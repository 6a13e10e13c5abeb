#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <tuple>

#include "ir/tensor/rounding.h"

namespace onnxopt::precision {

/// Where the filters of a weight lie: the elements that feed one output channel, and share a scale.
struct FilterLayout {
  /// The weight's dimensions, with its groups on an axis of their own where that is needed.
  Ints dims;
  /// How many axes number the filters, once `swappedAxis` has changed places with the next.
  size_t leadingAxes = 1;
  std::optional<size_t> swappedAxis = {};

  /// The elements in one filter.
  int64_t filterSize() const;

  bool operator==(const FilterLayout&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const FilterLayout& layout) {
    return Hash::combine(std::move(hash), layout.dims, layout.leadingAxes, layout.swappedAxis);
  }
};

/// The 8-bit forms of weights, each rounded once. A form is absent if an element is not finite.
class Int8Weights {
 public:
  explicit Int8Weights(ChunkWriter writer) : writer_(std::move(writer)) {}

  /// See quantizedByColumns.
  std::optional<Quantized> byColumns(const TensorPtr& matrix, bool transpose,
                                     const FeatureTransform& transform);
  /// The elements have the dimensions of `layout`, and the scales broadcast against them.
  std::optional<Quantized> byFilters(const TensorPtr& weight, const FilterLayout& layout);

 private:
  ChunkWriter writer_;
  absl::flat_hash_map<std::tuple<TensorPtr, bool, int64_t, const float*>, std::optional<Quantized>>
      columns_;
  absl::flat_hash_map<std::pair<TensorPtr, FilterLayout>, std::optional<Quantized>> filters_;
};

}  // namespace onnxopt::precision
