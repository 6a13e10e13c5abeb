#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace onnxopt::precision {

/// Questions about the model in which only the layers `converted` have left float.
struct LayerTrials {
  /// How much harm they do. It only ranks groups of layers, and is neither NaN nor negative.
  std::function<double(std::span<const size_t> converted)> harmOf;
  /// Whether that model is good enough to be the result.
  std::function<bool(std::span<const size_t> converted)> accepts;
  /// Above this harm in all, cheap layers that each do much of it are kept in any case.
  double notableHarm = HUGE_VAL;
};

/// Layers of little total cost that must stay in float, the most sensitive first. The rest are the
/// last set that was accepted. If not even the empty set is, all layers are returned.
/// `costs` has an entry for each layer.
std::vector<size_t> chooseKeptLayers(std::span<const uint64_t> costs, const LayerTrials& trials);

/// How many questions chooseKeptLayers may ask, which grows with the logarithm of the layers.
size_t mostTrialsFor(size_t layers);

}  // namespace onnxopt::precision
