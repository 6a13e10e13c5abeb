#include "passes/precision/precision.h"

#include <fmt/format.h>

#include "ir/ops/flops.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/measuring.h"
#include "passes/precision/blocks/int4.h"
#include "passes/precision/calibration.h"
#include "passes/precision/calibration_data.h"
#include "passes/precision/exact_values.h"
#include "passes/precision/float16.h"
#include "passes/precision/int8.h"
#include "passes/precision/repair.h"
#include "passes/precision/stamp.h"
#include "passes/precision/type_assignment.h"

// The pass plans, and then emits. Names and rules keep some nodes in float, and calibration keeps
// more. Every other layer gets the scheme that was asked for, until measuring takes it back.

namespace onnxopt::precision {
namespace {

/// Rewrites may leave a layer with nothing that the summary could call it by.
void nameResultsOfLayers(const Model& model) {
  size_t count = 0;
  forEachNode(model.graph(), [&](const Node& node) {
    if (gainsFromHalves(node) && node.output() != nullptr && node.output()->name.empty())
      node.output()->name = fmt::format("layer_{}", count++);
  });
}

/// Without samples there are none, since noise ruins the ranges of a picture's features.
std::optional<calibrated::Convolutions> calibrateConvolutions(PassContext& context,
                                                              const FloatNodes& kept) try {
  constexpr double kNotableShare = 0.1;
  Model& model = context.model;
  double flops = 0;
  forEachNode(model.graph(), [&](const Node& node) {
    if (node.is(Op::Conv) && isWeightedLayer(node)) flops += estimateFlops(node);
  });
  if (flops == 0) return std::nullopt;
  if (!context.options.sampleFiles.empty()) {
    requireOpset(model, kInt8Opset, "int8");
    return calibrated::Convolutions(model, kept, {context.options.sampleFiles, model},
                                    runnerOf(context.options));
  }
  if (const double share = flops / estimateFlops(model.graph()); share >= kNotableShare) {
    context.report.notes.push_back(fmt::format(
        "Convolutions do about {:.0f}% of the arithmetic, and compute in float. With real samples "
        "in --inputs they can run in 8 bits, often 2 to 3 times as fast",
        100 * std::min(share, 1.0)));
  }
  return std::nullopt;
} catch (const RuntimeRefusal& error) {
  throw Error(fmt::format("--precision int8 cannot measure the activations: {}", error.what()));
}

std::unique_ptr<Emitter> calibratedInt4Emitter(PassContext& context, const FloatNodes& kept,
                                               const ChunkWriter& writer) {
  constexpr int64_t kRows = 4096;
  requireOpset(context.model, blocks::kInt4Opset, "int4");
  measure::SampleSet given;
  const measure::SampleSet* samples = samplesOf(context, given);
  if (samples != nullptr && context.options.sampleFiles.empty()) {
    given = ownTextOf(context, kRows);
    if (!given.empty()) samples = &given;
  }
  const bool realistic = samples != nullptr && !samples->isNoise();
  if (!realistic) {
    context.report.notes.emplace_back(
        "With real samples in --inputs, rounding errors can be compensated, and 4 bits lose less");
  }
  return blocks::int4Emitter(writer, smoothingFrom(samples, kRows, context, kept), realistic);
}

std::unique_ptr<Emitter> emitterFor(PassContext& context, const FloatNodes& kept) {
  constexpr int64_t kInt8Rows = 512;
  ChunkWriter writer(context.options.threads, context.model.spillFolder);
  const Precision type = *context.options.precision.type;
  if (type == Precision::Float16) return float16Emitter(std::move(writer));
  if (type == Precision::Int4) return calibratedInt4Emitter(context, kept, writer);
  measure::SampleSet given;
  const measure::SampleSet* samples = samplesOf(context, given);
  // Statistics from noise can double the error of an encoder.
  if (samples != nullptr && samples->isNoise()) samples = nullptr;
  return int8Emitter(std::move(writer), smoothingFrom(samples, kInt8Rows, context, kept),
                     calibrateConvolutions(context, kept));
}

void calibrateHalves(PassContext& context, Plan& plan) try {
  const PassOptions& options = context.options;
  measure::SampleSet given;
  const measure::SampleSet* samples = samplesOf(context, given);
  if (samples == nullptr) {
    context.report.notes.emplace_back(
        "Activations were not measured, and are taken to fit float16");
    return;
  }
  context.report.notes.push_back(fmt::format(
      "Values that the samples take near the limits of float16, which stay in float: {}",
      keepValuesOutOfRange(context.model, *samples, runnerOf(options), plan.kept)));
} catch (const RuntimeRefusal& error) {
  throw Error(fmt::format("--precision fp16 cannot measure the activations: {}", error.what()));
}

Plan planFor(PassContext& context, Emitter& emitter, FloatNodes kept) {
  Plan plan{std::move(kept)};
  plan.layers = emitter.layersOf(context.model, plan.kept);
  if (plan.layers.empty()) return plan;
  if (context.options.precision.type == Precision::Float16) calibrateHalves(context, plan);
  if (context.options.assessor != nullptr && isMeasured(context.options))
    keepSensitiveLayers(context, emitter, plan);
  return plan;
}

size_t reducePrecision(PassContext& context) {
  Model& model = context.model;
  PassReport& report = context.report;
  const Precision type = *context.options.precision.type;
  if (stampOf(model) == type) {
    report.warnings.push_back(fmt::format(
        "--precision changed nothing: the model is in {} already; convert the original instead",
        spellingOf(type)));
    return 0;
  }
  eraseDeadCode(model);
  inferTypes(model);
  nameResultsOfLayers(model);
  FloatNodes kept = nodesNamed(model, context.options.precision.keep);
  keepExactValues(model, kept);
  const std::unique_ptr<Emitter> emitter = emitterFor(context, kept);
  const Plan plan = planFor(context, *emitter, std::move(kept));
  const measure::Runner runner = runnerOf(context.options);
  const size_t changes = emitter->emit(model, plan, report, [&](uint64_t done, uint64_t total) {
    runner.report(kConvertingWeights, done, total);
  });
  if (changes > 0) {
    stamp(model, type);
  } else if (plan.layers.empty() || report.figures.contains("precision_layers_kept")) {
    report.warnings.emplace_back(
        "--precision changed nothing: no layer is left that would gain from it");
  }
  if (!model.functions.empty()) {
    report.warnings.emplace_back(
        "--precision leaves local functions as they are; the pass inline-functions removes them");
  }
  return changes;
}

}  // namespace

double errorBoundOf(const PrecisionOptions& options, bool quantizesConvolutions) {
  if (options.maxError) return *options.maxError;
  if (!options.metric.empty()) return HUGE_VAL;
  // Above what published models lose in docs/benchmarks.md, and below what a broken layer does.
  if (options.type == Precision::Float16) return 0.02;
  if (options.type == Precision::Int4) return 0.4;
  return quantizesConvolutions ? 0.2 : 0.15;
}

bool isMeasured(const PassOptions& options) {
  const PrecisionOptions& precision = options.precision;
  return precision.type &&
         (options.measure.enabled || precision.maxError || !precision.metric.empty());
}

Pass pass() {
  return {
      .name = "precision",
      .summary = "Store and compute in the type that --precision names",
      .stage = Stage::Lower,
      .trigger = Trigger::Option,
      .isRequested = [](const PassOptions& options) { return options.precision.type.has_value(); },
      .run = reducePrecision,
      .isFollowedByRules = true,
      .readsSamples = true};
}

}  // namespace onnxopt::precision
