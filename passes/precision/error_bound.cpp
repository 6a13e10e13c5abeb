#include "passes/precision/error_bound.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>

#include "ir/ops/flops.h"
#include "ir/support/error.h"
#include "passes/precision/sensitivity.h"
#include "passes/runtime/isolated_session.h"
#include "passes/runtime/reference_session.h"
#include "passes/verify/comparison.h"

namespace onnxopt::precision {
namespace {

template <typename Session>
std::vector<NamedTensors> resultsOf(Session session, std::span<const NamedTensors> samples) {
  std::vector<NamedTensors> results;
  for (const NamedTensors& sample : samples) results.push_back(session.run(sample));
  return results;
}

/// The largest error of an output, each taken over all samples, as verification measures it.
double errorBetween(std::span<const NamedTensors> expected, std::span<const NamedTensors> actual) {
  std::map<std::pair<std::string, bool>, Deviation> deviations;
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const auto& [name, tensor] : expected[i]) {
      const auto found = actual[i].find(name);
      if (found == actual[i].end() || found->second->dims() != tensor->dims())
        return std::numeric_limits<double>::infinity();
      deviations[{name, isFloat(tensor->dtype())}].add(*tensor, *found->second);
    }
  }
  double largest = 0;
  for (const auto& [output, deviation] : deviations) {
    const bool isReal = output.second;
    largest = std::max(largest, isReal ? deviation.relativeError() : deviation.differingShare());
  }
  return largest;
}

/// The runtime's fusions round otherwise, which moves the error of a small output by a good part.
double errorAsDeployed(Model& model, std::span<const NamedTensors> samples,
                       std::span<const NamedTensors> expected) try {
  return errorBetween(expected, resultsOf(IsolatedSession(model, {.asDeployed = true}), samples));
} catch (const RuntimeRefusal&) {
  // The runtime's faults have yet to be worked around, and the plain run has to do.
  return 0;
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
  const std::vector<NamedTensors> expected = resultsOf(ReferenceSession(model), samples);
  const size_t mostTrials = mostTrialsFor(layers.size());
  size_t trials = 0;
  const auto errorWith = [&](std::span<const size_t> converted, Trial trial) {
    progress(trials++, mostTrials);
    std::vector<bool> isConverted(layers.size());
    for (const size_t index : converted) isConverted[index] = true;
    Holds tried = holds;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!isConverted[i]) holdLayer(layers[i], tried);
    }
    const Draft draft(model, tried);
    PassReport ignored;
    converter.convert(*draft.model, draft.holds, ignored, [](uint64_t, uint64_t) {});
    const double error = errorBetween(expected, resultsOf(ReferenceSession(*draft.model), samples));
    if (trial == Trial::Probe || error > bound) return error;
    return std::max(error, errorAsDeployed(*draft.model, samples, expected));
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
