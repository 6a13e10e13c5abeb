#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/tensor/rounding.h"

namespace onnxopt::precision {

inline constexpr float kLargestHalf = 65504;
/// Below this, a float16 has fewer digits.
inline constexpr float kSmallestNormalHalf = 0x1p-14F;

/// The magnitudes and the float16 forms of Float tensors, each worked out once.
class HalfWeights {
 public:
  explicit HalfWeights(ChunkWriter writer) : writer_(std::move(writer)) {}

  Magnitudes magnitudes(const TensorPtr& tensor) {
    const auto [entry, isNew] = magnitudes_.try_emplace(tensor);
    if (isNew) entry->second = magnitudesOf(*tensor, writer_.threads());
    return entry->second;
  }

  TensorPtr rounded(const TensorPtr& tensor) {
    TensorPtr& halves = rounded_[tensor];
    if (halves == nullptr) halves = roundedToHalves(*tensor, writer_);
    return halves;
  }

 private:
  ChunkWriter writer_;
  absl::flat_hash_map<TensorPtr, Magnitudes> magnitudes_;
  absl::flat_hash_map<TensorPtr, TensorPtr> rounded_;
};

}  // namespace onnxopt::precision
