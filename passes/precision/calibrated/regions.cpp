#include "passes/precision/calibrated/regions.h"

#include <algorithm>

#include "ir/support/disjoint_sets.h"

namespace onnxopt::precision::calibrated {
namespace {

/// Entering or leaving a region converts an element and changes its layout twice. That takes as
/// long as this many multiply-adds save in 8 bits.
constexpr double kProductsPerCrossing = 100;
/// A depthwise kernel waits for memory, so it saves more for each multiply-add.
constexpr double kDepthwiseWeight = 4;

double elementsOf(const Activation& activation) {
  return activation.positions * static_cast<double>(activation.channels);
}

}  // namespace

std::vector<bool> connectedSteps(const Network& network,
                                 absl::FunctionRef<bool(const Step&)> allowed) {
  const std::vector<Step>& steps = network.steps;
  std::vector<bool> marked(steps.size());
  std::vector<bool> isQuantized(network.activations.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const auto data =
        std::span(step.inputs).first(step.kind == Step::Kind::Mul ? 1 : step.inputs.size());
    const bool follows =
        std::ranges::any_of(data, [&](size_t input) { return isQuantized[input]; });
    marked[i] = allowed(step) && (step.kind == Step::Kind::Conv || follows);
    isQuantized[step.output] = marked[i];
  }
  std::vector<bool> isWanted(network.activations.size());
  for (size_t i = steps.size(); i-- > 0;) {
    const Step& step = steps[i];
    const bool endsRegion = step.kind == Step::Kind::Conv || step.kind == Step::Kind::GlobalPool;
    marked[i] = marked[i] && (endsRegion || isWanted[step.output]);
    if (!marked[i]) continue;
    for (const size_t input : step.inputs) isWanted[input] = true;
  }
  return marked;
}

std::vector<bool> worthwhileSteps(const Network& network, std::vector<bool> marked) {
  const size_t count = network.activations.size();
  DisjointSets regions(count);
  std::vector<size_t> reads(count);
  std::vector<bool> isQuantized(count);
  std::vector<double> gains(count);
  for (size_t i = 0; i < marked.size(); ++i) {
    if (!marked[i]) continue;
    const Step& step = network.steps[i];
    for (const size_t input : step.inputs) {
      regions.join(input, step.output);
      ++reads[input];
    }
    isQuantized[step.output] = true;
    if (step.kind != Step::Kind::Conv) continue;
    gains[step.output] = network.activations[step.output].positions *
                         static_cast<double>(step.weight->elementCount()) *
                         (step.isDepthwise() ? kDepthwiseWeight : 1);
  }
  std::vector<double> balances(count);
  for (size_t i = 0; i < count; ++i) {
    const Activation& activation = network.activations[i];
    const bool crosses = isQuantized[i] ? reads[i] < activation.value->useCount() : reads[i] > 0;
    balances[regions.find(i)] +=
        gains[i] - (crosses ? kProductsPerCrossing * elementsOf(activation) : 0);
  }
  for (size_t i = 0; i < marked.size(); ++i)
    marked[i] = marked[i] && balances[regions.find(network.steps[i].output)] > 0;
  return marked;
}

}  // namespace onnxopt::precision::calibrated
