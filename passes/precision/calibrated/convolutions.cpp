#include "passes/precision/calibrated/convolutions.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "ir/tensor/chunks.h"
#include "passes/measure/statistics.h"
#include "passes/precision/calibrated/kernel_builder.h"
#include "passes/precision/calibrated/regions.h"

namespace onnxopt::precision::calibrated {
namespace {

void measureActivations(Model& model, Network& network, const measure::SampleSet& samples,
                        const measure::Runner& runner) {
  using enum measure::Reducer;
  constexpr std::array kReducers{Lowest, Highest, Mean, Count};
  std::vector<bool> isUsed(network.activations.size());
  for (const Step& step : network.steps) {
    isUsed[step.output] = true;
    for (const size_t input : step.inputs) isUsed[input] = true;
  }
  std::vector<measure::StatisticRequest> requests;
  for (size_t i = 0; i < isUsed.size(); ++i) {
    for (const measure::Reducer reducer : kReducers) {
      if (isUsed[i]) requests.push_back({network.activations[i].value, reducer, 1});
    }
  }
  const auto statistics = measure::collectStatistics(model, requests, samples, runner);
  const auto isFinite = [](const measure::Statistic& statistic) {
    return !statistic.empty() &&
           std::ranges::all_of(statistic, [](double x) { return std::isfinite(x); });
  };
  for (size_t i = 0, next = 0; i < isUsed.size(); ++i) {
    if (!isUsed[i]) continue;
    const auto found = std::span(statistics).subspan(next, kReducers.size());
    next += kReducers.size();
    if (!std::ranges::all_of(found, isFinite)) continue;
    Activation& activation = network.activations[i];
    activation.lowest = found[0];
    activation.highest = found[1];
    activation.mean = found[2];
    activation.positions = found[3].front();
  }
}

/// The nodes and values of a clone, by those of its original.
class Counterparts {
 public:
  Counterparts(const Model& original, const Model& clone) {
    const std::vector<Node*> copies = nodesOf(clone);
    size_t position = 0;
    for (const Node* node : nodesOf(original)) nodes_[node] = copies[position++];
  }

  Node& of(const Node& node) const { return *nodes_.at(&node); }

  /// `reader` is a node of the original that reads `value`, or the one that gives it.
  Value* of(const Value& value, const Node& reader) const {
    if (value.producer() != nullptr) return of(*value.producer()).output(value.index());
    return of(reader).input(std::ranges::find(reader.operands(), &value, &Use::value)->index());
  }

 private:
  absl::flat_hash_map<const Node*, Node*> nodes_;
};

/// Builds the marked steps beside the nodes that they replace.
class Rewrite {
 public:
  Rewrite(const Network& network, std::span<const Grid> grids, const Counterparts& counterparts,
          Model& target)
      : network_(network),
        grids_(grids),
        counterparts_(counterparts),
        builder_(target),
        quantized_(grids.size()) {}

  void build(const Step& step, const Filters& filters) {
    absl::InlinedVector<QuantizedValue, 2> inputs;
    for (const size_t input : step.inputs) inputs.push_back(quantizedFormOf(input, step));
    Node& node = counterparts_.of(*step.node);
    builder_.setInsertionPoint(node.graph(), &node);
    QuantizedValue result = kernelOf(step, node, inputs, filters);
    result.zeroOrNaN = inputs[0].zeroOrNaN;
    // A gate for whole channels comes from the data that it scales.
    const bool isGated =
        step.kind == Step::Kind::Mul && isPooled(*network_.activations[step.inputs[1]].value);
    for (size_t i = 1; i < inputs.size() && !isGated; ++i)
      result.zeroOrNaN = builder_.joinNaNs(result.zeroOrNaN, inputs[i].zeroOrNaN);
    quantized_[step.output] = result;
    Value* old = counterparts_.of(*network_.activations[step.output].value, *step.node);
    // This is dead code unless something reads the floats.
    Value* restored = builder_.leave(result, *old);
    restored->name = old->name;
    old->replaceAllUsesWith(restored);
  }

 private:
  QuantizedValue quantizedFormOf(size_t activation, const Step& reader) {
    QuantizedValue& form = quantized_[activation];
    if (form.elements != nullptr) return form;
    Value* x = counterparts_.of(*network_.activations[activation].value, *reader.node);
    builder_.setInsertionPoint(*x->graph());
    return form = builder_.enter(x, grids_[activation]);
  }

  QuantizedValue kernelOf(const Step& step, const Node& node,
                          std::span<const QuantizedValue> inputs, const Filters& filters) {
    const Grid& grid = grids_[step.output];
    switch (step.kind) {
      case Step::Kind::Conv:
        return builder_.convolve(&node, inputs[0], filters, grid);
      case Step::Kind::Affine:
        return builder_.convolve(nullptr, inputs[0], filters, grid);
      case Step::Kind::HardSwish: {
        const Grid unit = gateGrid(grid);
        const std::array factors{inputs[0], builder_.convolve(nullptr, inputs[0], filters, unit)};
        return builder_.apply(Op::Mul, factors, grid);
      }
      case Step::Kind::GlobalPool:
        return builder_.apply(Op::GlobalAveragePool, inputs, grid);
      case Step::Kind::Pick:
      case Step::Kind::DepthToSpace:
        return builder_.move(node, inputs[0], grid);
      default:
        return builder_.apply(node, inputs, grid);
    }
  }

  const Network& network_;
  std::span<const Grid> grids_;
  const Counterparts& counterparts_;
  KernelBuilder builder_;
  /// By activation.
  std::vector<QuantizedValue> quantized_;
};

}  // namespace

Convolutions::Convolutions(Model& model, const FloatNodes& kept, const measure::SampleSet& samples,
                           const measure::Runner& runner)
    : model_(model) {
  if (!KernelBuilder(model).hasOperators()) return;
  network_ = networkOf(model, kept);
  network_.retain(connectedSteps(network_, [](const Step&) { return true; }));
  measureActivations(model, network_, samples, runner);
  const auto isMeasured = [&](size_t i) { return network_.activations[i].positions > 0; };
  network_.retain(worthwhileSteps(network_, connectedSteps(network_, [&](const Step& step) {
                                    return isMeasured(step.output) &&
                                           std::ranges::all_of(step.inputs, isMeasured);
                                  })));
  grids_ = chooseGrids(network_);

  filters_.resize(network_.steps.size());
  forEachChunk(std::ssize(filters_), 1, runner.threads, [&](Chunk chunk) {
    const int64_t i = chunk.first;
    const Step& step = network_.steps[i];
    const Activation& x = network_.activations[step.inputs[0]];
    const Grid& input = grids_[step.inputs[0]];
    if (step.hasFilters()) filters_[i] = roundFilters(step, input, grids_[step.output], x.mean);
    if (step.kind != Step::Kind::HardSwish) return;
    const Step gate = affineStep(x.channels, *x.value->rank(), {1.0 / 6}, {0.5});
    filters_[i] = roundFilters(gate, input, gateGrid(input), x.mean);
  });
}

std::vector<const Node*> Convolutions::nodes() const {
  std::vector<const Node*> nodes;
  for (const Step& step : network_.steps) {
    if (step.kind == Step::Kind::Conv) nodes.push_back(step.node);
  }
  return nodes;
}

size_t Convolutions::emit(Model& target, const FloatNodes& kept, bool isProbe) const {
  if (network_.steps.empty()) return 0;
  const Counterparts counterparts(model_, target);
  std::vector<bool> marked = connectedSteps(network_, [&](const Step& step) {
    return kept.of(counterparts.of(*step.node)) == KeepFloat::Nothing;
  });
  if (!isProbe) marked = worthwhileSteps(network_, std::move(marked));
  Rewrite rewrite(network_, grids_, counterparts, target);
  size_t count = 0;
  for (size_t i = 0; i < marked.size(); ++i) {
    if (!marked[i]) continue;
    rewrite.build(network_.steps[i], filters_[i]);
    count += network_.steps[i].kind == Step::Kind::Conv ? 1 : 0;
  }
  return count;
}

}  // namespace onnxopt::precision::calibrated
