#pragma once

#include <optional>
#include <span>
#include <vector>

#include "passes/measure/runner.h"

namespace onnxopt::measure {

/// How the elements that a value takes on all samples become one number.
enum class Reducer : uint8_t {
  /// The largest finite magnitude.
  Peak,
  Lowest,
  Highest,
  Mean,
  MeanSquare,
  /// How many elements there are.
  Count,
};

struct StatisticRequest {
  /// A numeric input or result of any graph of the model.
  Value* value;
  Reducer reducer;
  /// An axis of constant size, for a number per index along it.
  std::optional<size_t> channelAxis = {};
};

/// A number per channel, or one. Empty if no sample gave the value an element, or if its
/// subgraph cannot be looked into.
using Statistic = std::vector<double>;

/// Answers all `requests` in one sweep over `samples`. The runtime reduces each value as it is
/// computed, so activations are not kept. `model` is sorted and typed. Throws RuntimeRefusal.
std::vector<Statistic> collectStatistics(Model& model, std::span<const StatisticRequest> requests,
                                         const SampleSet& samples, const Runner& runner);

}  // namespace onnxopt::measure
