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

/// Builds and judges the models that the search asks about.
class Trials {
 public:
  Trials(PassContext& context, Emitter& emitter, const Plan& plan)
      : context_(context),
        options_(context.options.precision),
        assessor_(*context.options.assessor),
        emitter_(emitter),
        plan_(plan),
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
    report.figures["precision_trials"] = static_cast<double>(count_);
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
    Plan tried = plan_;
    for (Layer& layer : tried.layers) layer.scheme = Scheme::Float;
    for (const size_t index : converted) tried.layers[index].scheme = plan_.layers[index].scheme;
    TrialModel trial(context_.model, tried.keptFrom(emitter_.scheme()));
    PassReport ignored;
    if (isProbe) {
      emitter_.emitProbe(*trial.model, trial.kept);
    } else {
      emitter_.emit(*trial.model, trial.kept, ignored, [](uint64_t, uint64_t) {});
    }
    return std::move(trial.model);
  }

  PassContext& context_;
  const PrecisionOptions& options_;
  Assessor& assessor_;
  Emitter& emitter_;
  const Plan& plan_;
  bool comparesOutputs_;
  double bound_ = errorBoundOf(options_, emitter_.quantizesConvolutions());
  size_t most_ = mostTrialsFor(plan_.layers.size());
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

}  // namespace

void keepSensitiveLayers(PassContext& context, Emitter& emitter, Plan& plan) {
  std::vector<uint64_t> costs(plan.layers.size());
  std::ranges::transform(plan.layers, costs.begin(), &Layer::cost);
  Trials trials(context, emitter, plan);
  const std::vector<size_t> kept =
      chooseKeptLayers(costs, {.harmOf = [&](auto converted) { return trials.harmOf(converted); },
                               .accepts = [&](auto converted) { return trials.accepts(converted); },
                               .notableHarm = trials.notableHarm()});
  if (trials.finish()) reportKept(plan.layers, kept, context.report);
  for (const size_t index : kept) plan.layers[index].scheme = Scheme::Float;
}

}  // namespace onnxopt::precision
