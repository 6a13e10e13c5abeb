#include "passes/precision/error_bound.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>

#include "ir/ops/flops.h"
#include "ir/support/error.h"
#include "passes/precision/sensitivity.h"
#include "passes/runtime/reference_session.h"
#include "passes/verify/comparison.h"

namespace onnxopt::precision {
namespace {

std::vector<NamedTensors> resultsOf(Model& model, std::span<const NamedTensors> samples) {
  ReferenceSession session(model);
  std::vector<NamedTensors> results;
  for (const NamedTensors& sample : samples) results.push_back(session.run(sample));
  return results;
}

/// The largest relative error of an output, each taken over all samples.
double errorBetween(std::span<const NamedTensors> expected, std::span<const NamedTensors> actual) {
  std::map<std::string, Deviation> deviations;
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const auto& [name, tensor] : expected[i]) {
      const auto found = actual[i].find(name);
      if (found == actual[i].end()) return std::numeric_limits<double>::infinity();
      if (isNumeric(tensor->dtype())) deviations[name].add(*tensor, *found->second);
    }
  }
  double largest = 0;
  for (const auto& [name, deviation] : deviations)
    largest = std::max(largest, deviation.relativeError());
  return largest;
}

void holdLayer(const Layer& layer, Holds& holds) {
  for (const Node* node : layer.nodes) holds.raise(*node, Hold::Everything);
}

/// A name that --keep-precision takes for it.
std::string labelOf(const Layer& layer) {
  const Node& node = *layer.nodes.front();
  if (layer.nodes.size() == 1 && !node.name.empty()) return node.name;
  return layer.weight != nullptr ? layer.weight->name : node.output()->name;
}

double flopsOf(const Layer& layer) {
  double flops = 0;
  for (const Node* node : layer.nodes) flops += estimateFlops(*node);
  return flops;
}

void reportKept(std::span<const Layer> layers, const KeptLayers& kept, PassReport& report) {
  double allFlops = 0;
  for (const Layer& layer : layers) allFlops += flopsOf(layer);
  double flops = 0;
  uint64_t bytes = 0;
  for (const size_t index : kept.layers) {
    flops += flopsOf(layers[index]);
    bytes += layers[index].cost;
  }
  report.figures["precision_error"] = kept.error;
  report.figures["precision_layers_kept"] = static_cast<double>(kept.layers.size());
  report.figures["precision_bytes_kept"] = static_cast<double>(bytes);
  report.notes.push_back(fmt::format("Largest relative error on the samples: {:.2g}", kept.error));
  if (kept.layers.empty()) return;
  report.notes.push_back(fmt::format(
      "Layers kept in float for --max-error: {} of {}, with {:.0f}% of their arithmetic, for {} "
      "more bytes",
      kept.layers.size(), layers.size(), 100 * flops / std::max(allFlops, 1.0),
      fmt::group_digits(bytes)));
  for (const size_t index : kept.layers) {
    report.notes.push_back(fmt::format("  {}: {} bytes", quote(labelOf(layers[index])),
                                       fmt::group_digits(layers[index].cost)));
  }
}

}  // namespace

void holdSensitiveLayers(Model& model, Converter& converter, std::span<const NamedTensors> samples,
                         double bound, Holds& holds, PassReport& report, const Progress& progress) {
  const std::vector<Layer> layers = converter.layersOf(model, holds);
  if (layers.empty()) return;
  const std::vector<NamedTensors> expected = resultsOf(model, samples);
  const size_t mostTrials = mostTrialsFor(layers.size());
  size_t trials = 0;
  const auto errorWith = [&](std::span<const size_t> converted) {
    progress(trials++, mostTrials);
    std::vector<bool> isConverted(layers.size());
    for (const size_t index : converted) isConverted[index] = true;
    Holds trial = holds;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!isConverted[i]) holdLayer(layers[i], trial);
    }
    const Draft draft(model, trial);
    PassReport ignored;
    converter.convert(*draft.model, draft.holds, ignored, [](uint64_t, uint64_t) {});
    return errorBetween(expected, resultsOf(*draft.model, samples));
  };

  std::vector<uint64_t> costs(layers.size());
  std::ranges::transform(layers, costs.begin(), &Layer::cost);
  const KeptLayers kept = chooseKeptLayers(costs, bound, errorWith);
  progress(mostTrials, mostTrials);
  for (const size_t index : kept.layers) holdLayer(layers[index], holds);
  reportKept(layers, kept, report);
  report.figures["precision_trials"] = static_cast<double>(trials);
}

}  // namespace onnxopt::precision
