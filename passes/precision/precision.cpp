#include "passes/precision/precision.h"

#include <fmt/format.h>

#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/options.h"
#include "passes/precision/error_bound.h"
#include "passes/precision/exact_values.h"
#include "passes/precision/float16.h"
#include "passes/precision/int8.h"
#include "passes/precision/measured_ranges.h"

// The pass first decides what stays in float: what the user names, exact values, and what the
// samples show to overflow or to be sensitive. Then a Converter changes the rest.

namespace onnxopt::precision {
namespace {

Progress progressOf(const PassOptions& options, std::string_view task) {
  return [&options, task](uint64_t done, uint64_t total) {
    if (options.progress) options.progress(task, done, total);
  };
}

std::vector<NamedTensors> samplesOf(const PassContext& context) {
  std::vector<NamedTensors> samples;
  for (const auto& file : context.options.sampleFiles) {
    samples.push_back(loadSample(file, context.model));
    try {
      checkSample(samples.back(), context.model);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", printable(file.string()), error.what()));
    }
  }
  return samples;
}

void holdBySamples(PassContext& context, Converter& converter, Holds& holds) try {
  const PrecisionOptions& options = context.options.precision;
  const bool measuresRanges = options.type == Precision::Float16;
  if (!measuresRanges && !options.maxError) return;
  const std::vector<NamedTensors> samples = samplesOf(context);
  if (measuresRanges) {
    context.report.notes.push_back(fmt::format(
        "Values that the samples take near the limits of float16, which stay in float: {}",
        holdMeasuredValues(context.model, samples, holds)));
  }
  if (options.maxError) {
    holdSensitiveLayers(context.model, converter, samples, *options.maxError, holds, context.report,
                        progressOf(context.options, "Finding sensitive layers"));
  }
} catch (const UsageError&) {
  throw;
} catch (const Error& error) {
  throw Error(fmt::format("--precision cannot run the model on --inputs: {}", error.what()));
}

size_t reducePrecision(PassContext& context) {
  Model& model = context.model;
  const PrecisionOptions& options = context.options.precision;
  Holds holds = holdsByName(model, options.keep);
  eraseDeadCode(model);
  inferTypes(model);
  holdExactValues(model, holds);

  ChunkWriter writer(context.options.threads, model.spillFolder);
  const std::unique_ptr<Converter> converter = options.type == Precision::Int8
                                                   ? int8Converter(std::move(writer))
                                                   : float16Converter(std::move(writer));
  if (!context.options.sampleFiles.empty()) {
    holdBySamples(context, *converter, holds);
  } else if (options.maxError) {
    context.report.warnings.emplace_back(
        "--max-error keeps no layer in float without --inputs; only --verify holds the model to "
        "it");
  }
  const size_t changes = converter->convert(model, holds, context.report,
                                            progressOf(context.options, "Converting weights"));
  if (changes == 0) {
    context.report.warnings.emplace_back(
        "--precision changed nothing: no layer is left that would gain from it");
  } else if (options.type == Precision::Float16 && context.options.sampleFiles.empty()) {
    context.report.notes.emplace_back(
        "Activations are taken to fit float16; with --inputs, those that do not stay in float");
  }
  if (!model.functions.empty()) {
    context.report.warnings.emplace_back(
        "--precision leaves local functions as they are; the pass inline-functions removes them");
  }
  return changes;
}

}  // namespace

Pass pass() {
  return {
      .name = "precision",
      .summary = "Store and compute in the type that --precision names",
      .stage = Stage::Lower,
      .trigger = Trigger::Option,
      .isRequested = [](const PassOptions& options) { return options.precision.type.has_value(); },
      .run = reducePrecision,
      .readsSamples = true};
}

}  // namespace onnxopt::precision
