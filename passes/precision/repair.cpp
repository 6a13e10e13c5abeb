#include "passes/precision/repair.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/ops/flops.h"
#include "ir/support/suggest.h"
#include "passes/framework/measuring.h"
#include "passes/precision/layer_search.h"
#include "passes/precision/precision.h"

namespace onnxopt::precision {
namespace {

/// The layers of one scheme, of which the search moves some to the `wider` one.
struct Widening {
  std::vector<size_t> layers;
  Scheme wider = Scheme::Float;
};

/// Builds and judges the models that the search asks about.
class Trials {
 public:
  Trials(PassContext& context, Emitter& emitter, const Plan& plan, const Widening& widening)
      : context_(context),
        options_(context.options.precision),
        assessor_(*context.options.assessor),
        emitter_(emitter),
        plan_(plan),
        widening_(widening),
        comparesOutputs_(context.options.measure.enabled || options_.maxError) {}

  double harmOf(std::span<const size_t> converted) {
    const std::unique_ptr<Model> trial = build(converted, /*isProbe=*/true);
    // A score is coarse and slow, but it knows more about a model than noise does.
    const bool usesScore =
        !options_.metric.empty() && (context_.options.sampleFiles.empty() || !comparesOutputs_);
    if (usesScore) return std::max(assessor_.scoreDropOf(*trial), 0.0);
    return assessor_.estimateErrorOf(*trial, context_.report);
  }

  bool accepts(std::span<const size_t> converted) {
    const std::unique_ptr<Model> trial = build(converted, /*isProbe=*/false);
    std::optional<double> error;
    if (comparesOutputs_) {
      const Verdict verdict = assessor_.compare(*trial, context_.report, bound_);
      if (!verdict.passed) return false;
      error = verdict.largestRelativeError();
    }
    if (!options_.metric.empty() && assessor_.scoreDropOf(*trial) > options_.maxDrop) return false;
    acceptedError_ = error;
    hasAccepted_ = true;
    return true;
  }

  /// The first layers of a convolutional network often hold most of its error, and are cheap to
  /// keep.
  double notableHarm() const { return emitter_.quantizesConvolutions() ? bound_ / 3 : HUGE_VAL; }

  /// Returns whether any model was good enough.
  bool finish() const {
    runnerOf(context_.options).report(kTask, most_, most_);
    PassReport& report = context_.report;
    report.figures["precision_trials"] += static_cast<double>(count_);
    if (acceptedError_) {
      report.figures["precision_error"] = *acceptedError_;
      report.notes.push_back(
          fmt::format("Largest relative error on the samples: {:.2g}", *acceptedError_));
    }
    return hasAccepted_;
  }

 private:
  static constexpr std::string_view kTask = "Finding sensitive layers";

  std::unique_ptr<Model> build(std::span<const size_t> converted, bool isProbe) {
    runnerOf(context_.options).report(kTask, count_++, most_);
    TrialModel trial(context_.model, plan_.kept);
    Plan tried{trial.kept, plan_.layers};
    for (Layer& layer : tried.layers) {
      for (const Node*& node : layer.nodes) node = trial.copies[node->id()];
    }
    for (const size_t layer : widening_.layers) tried.layers[layer].scheme = widening_.wider;
    for (const size_t index : converted) {
      const size_t layer = widening_.layers[index];
      tried.layers[layer].scheme = plan_.layers[layer].scheme;
    }
    if (isProbe) {
      emitter_.emitProbe(*trial.model, tried);
    } else {
      PassReport ignored;
      emitter_.emit(*trial.model, tried, ignored, [&](uint64_t done, uint64_t total) {
        // Only the first trial has to round all the weights.
        if (count_ == 1) runnerOf(context_.options).report(kConvertingWeights, done, total);
      });
    }
    return std::move(trial.model);
  }

  PassContext& context_;
  const PrecisionOptions& options_;
  Assessor& assessor_;
  Emitter& emitter_;
  const Plan& plan_;
  const Widening& widening_;
  bool comparesOutputs_;
  double bound_ = errorBoundOf(options_, emitter_.quantizesConvolutions());
  size_t most_ = mostTrialsFor(widening_.layers.size());
  size_t count_ = 0;
  bool hasAccepted_ = false;
  std::optional<double> acceptedError_;
};

/// A name that --keep-precision takes for `layer`.
std::string labelOf(const Layer& layer) {
  const Node& node = *layer.nodes.front();
  if (layer.nodes.size() == 1 && !node.name.empty()) return node.name;
  if (layer.weight != nullptr && !layer.weight->name.empty()) return layer.weight->name;
  return node.output()->name;
}

double flopsOf(const Layer& layer) {
  double flops = 0;
  for (const Node* node : layer.nodes) flops += estimateFlops(*node);
  return flops;
}

void reportKept(std::span<const Layer> layers, std::span<const size_t> kept, PassReport& report) {
  double allFlops = 0;
  for (const Layer& layer : layers) allFlops += flopsOf(layer);
  double flops = 0;
  uint64_t bytes = 0;
  for (const size_t index : kept) {
    flops += flopsOf(layers[index]);
    bytes += layers[index].cost;
  }
  report.figures["precision_layers_kept"] = static_cast<double>(kept.size());
  report.figures["precision_bytes_kept"] = static_cast<double>(bytes);
  if (kept.empty()) return;
  report.notes.push_back(fmt::format(
      "Sensitive layers kept in float: {} of {}, with {:.0f}% of their arithmetic, for {} more "
      "bytes",
      kept.size(), layers.size(), 100 * flops / std::max(allFlops, 1.0), fmt::group_digits(bytes)));
  for (const size_t index : kept) {
    const std::string label = labelOf(layers[index]);
    report.notes.push_back(fmt::format("  {}: {} bytes", pasteable({&label, 1}),
                                       fmt::group_digits(layers[index].cost)));
  }
}

void reportWidened(std::span<const Layer> layers, std::span<const size_t> widened,
                   PassReport& report) {
  report.figures["precision_layers_widened"] = static_cast<double>(widened.size());
  if (widened.empty()) return;
  report.notes.push_back(
      fmt::format("Sensitive layers in 8 bits: {} of {}", widened.size(), layers.size()));
  for (const size_t index : widened) {
    const std::string label = labelOf(layers[index]);
    report.notes.push_back("  " + pasteable({&label, 1}));
  }
}

/// Moves the most sensitive layers of `scheme` to `wider`. Returns whether that was enough.
bool widenLayers(PassContext& context, Emitter& emitter, Plan& plan, Scheme scheme, Scheme wider) {
  Widening widening{.layers = {}, .wider = wider};
  std::vector<uint64_t> costs;
  for (size_t i = 0; i < plan.layers.size(); ++i) {
    if (plan.layers[i].scheme != scheme) continue;
    widening.layers.push_back(i);
    costs.push_back(plan.layers[i].cost);
  }
  if (costs.empty()) return false;
  Trials trials(context, emitter, plan, widening);
  std::vector<size_t> moved =
      chooseKeptLayers(costs, {.harmOf = [&](auto converted) { return trials.harmOf(converted); },
                               .accepts = [&](auto converted) { return trials.accepts(converted); },
                               .notableHarm = trials.notableHarm()});
  for (size_t& index : moved) {
    index = widening.layers[index];
    plan.layers[index].scheme = wider;
  }
  if (!trials.finish()) return false;
  (wider == Scheme::Float ? reportKept : reportWidened)(plan.layers, moved, context.report);
  return true;
}

}  // namespace

void keepSensitiveLayers(PassContext& context, Emitter& emitter, Plan& plan) {
  if (widenLayers(context, emitter, plan, Scheme::Int4, Scheme::Int8)) return;
  // All layers have one scheme by now.
  widenLayers(context, emitter, plan, plan.layers.front().scheme, Scheme::Float);
}

}  // namespace onnxopt::precision
