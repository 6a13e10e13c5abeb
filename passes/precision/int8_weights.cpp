#include "passes/precision/int8_weights.h"

#include <numeric>

#include "ir/tensor/movement.h"

namespace onnxopt::precision {

int64_t FilterLayout::filterSize() const {
  Ints ordered = dims;
  if (swappedAxis) std::swap(ordered[*swappedAxis], ordered[*swappedAxis + 1]);
  return *elementCountOf(std::span(ordered).subspan(leadingAxes));
}

std::optional<Quantized> Int8Weights::byColumns(const TensorPtr& matrix, bool transpose,
                                                const FeatureTransform& transform) {
  const auto [entry, isNew] =
      columns_.try_emplace({matrix, transpose, transform.block, transform.factors.data()});
  if (isNew) entry->second = quantizedByColumns(*matrix, transpose, transform, writer_);
  return entry->second;
}

std::optional<Quantized> Int8Weights::byFilters(const TensorPtr& weight,
                                                const FilterLayout& layout) {
  const auto [entry, isNew] = filters_.try_emplace({weight, layout});
  std::optional<Quantized>& result = entry->second;
  if (!isNew) return result;
  if (!layout.swappedAxis) return result = quantizedByRows(*weight, layout.leadingAxes, writer_);

  Ints swap(layout.dims.size());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[*layout.swappedAxis], swap[*layout.swappedAxis + 1]);
  result = quantizedByRows(*transposed(weight->reshaped(layout.dims), swap), layout.leadingAxes,
                           writer_);
  if (result) result = {transposed(result->elements, swap), transposed(result->scales, swap)};
  return result;
}

}  // namespace onnxopt::precision
