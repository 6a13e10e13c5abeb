#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <vector>

#include "passes/precision/smoothing.h"

namespace onnxopt::precision::blocks {

struct Compensation;

/// The operands of a DequantizeLinear in blocks.
struct BlockTensors {
  TensorPtr elements;
  TensorPtr scales;
  TensorPtr zeroPoints;
};

/// A matrix with a row for each feature, in 4 bits.
struct BlockWeight {
  FeatureTransform transform;
  /// Whether the tensors are stored transposed, as a lookup and a subgraph need them.
  bool isTransposed = false;
  /// Its columns. Any second part has those of the likeliest tokens, in 8 bits.
  std::vector<BlockTensors> parts = {};
  /// With two parts, the place of each column in their concatenation. Otherwise null.
  TensorPtr places = {};
  /// Null, or the mean column, which was subtracted from all.
  TensorPtr mean = {};
};

/// Whether the weight and all of its `readers` have a form in blocks that ONNX Runtime runs well.
bool suitsBlocks(const WeightReaders& readers);

/// The 4-bit forms of weights, each rounded once. Memory follows the largest of them.
class BlockWeights {
 public:
  /// Errors are compensated only if the samples behind `smoothing` are `realistic`.
  BlockWeights(ChunkWriter writer, std::shared_ptr<const Smoothing> smoothing, bool realistic);
  ~BlockWeights();

  /// Rounding is quickest in the order of this key, which weights of one input share.
  size_t inputKeyOf(const WeightReaders& readers) const;
  /// Null if an element is not finite. `readers` suit blocks, and `spareElements` is how many may
  /// get 8 bits.
  const BlockWeight* of(const WeightReaders& readers, int64_t spareElements);

 private:
  std::unique_ptr<BlockWeight> round(const WeightReaders& readers, int64_t spareElements);
  const InputStatistics* statisticsOf(const WeightReaders& readers) const;
  const Compensation* compensationFor(const InputStatistics& statistics,
                                      const FeatureTransform& transform);

  ChunkWriter writer_;
  std::shared_ptr<const Smoothing> smoothing_;
  bool realistic_;
  absl::flat_hash_map<TensorPtr, std::unique_ptr<BlockWeight>> rounded_;
  /// The compensation that was needed last, and what it was made from.
  std::unique_ptr<Compensation> compensation_;
  const InputStatistics* compensated_ = nullptr;
};

}  // namespace onnxopt::precision::blocks
