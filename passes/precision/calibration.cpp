#include "passes/precision/calibration.h"

#include <absl/container/flat_hash_map.h>

#include "passes/measure/statistics.h"
#include "passes/padding/marker.h"
#include "passes/precision/half_weights.h"
#include "passes/precision/masks.h"

namespace onnxopt::precision {
namespace {

/// Other inputs may well reach twice what the samples do.
constexpr double kLargestSafePeak = kLargestHalf / 2;

std::vector<measure::StatisticRequest> peaksOfAllFloats(Model& model) {
  std::vector<measure::StatisticRequest> requests;
  const auto request = [&](std::span<Value* const> values) {
    for (Value* value : values) {
      if (value != nullptr && value->dtype() == DType::Float)
        requests.push_back({value, measure::Reducer::Peak});
    }
  };
  forEachGraph(model.graph(), [&](const Graph& graph) {
    request(graph.inputs());
    for (const Node& node : graph.nodes()) request(node.outputs());
  });
  return requests;
}

}  // namespace

size_t keepValuesOutOfRange(const Model& model, const measure::SampleSet& samples,
                            const measure::Runner& runner, FloatNodes& kept) {
  TrialModel trial(model, kept);
  absl::flat_hash_map<const Node*, const Node*> originalOf;
  for (const Node* node : nodesOf(model)) originalOf[trial.copies[node->id()]] = node;
  const auto keep = [&](const Node* copy) {
    const auto original = originalOf.find(copy);
    if (original != originalOf.end()) kept.keep(*original->second, KeepFloat::Arithmetic);
  };

  padding::removePaddingMarkers(*trial.model);
  clampMasks(*trial.model, trial.kept);
  const std::vector<measure::StatisticRequest> requests = peaksOfAllFloats(*trial.model);
  const auto peaks = measure::collectStatistics(*trial.model, requests, samples, runner);
  size_t count = 0;
  for (size_t i = 0; i < peaks.size(); ++i) {
    const double peak = peaks[i].empty() ? 0 : peaks[i].front();
    if (peak == 0 || (peak >= kSmallestNormalHalf && peak <= kLargestSafePeak)) continue;
    ++count;
    keep(requests[i].value->producer());
    for (const Use& use : requests[i].value->uses()) keep(&use.user());
  }
  return count;
}

}  // namespace onnxopt::precision
