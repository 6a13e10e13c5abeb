#include "passes/precision/calibration_data.h"

#include <fmt/format.h>

#include "passes/framework/measuring.h"
#include "passes/measure/decoder.h"
#include "passes/precision/int8.h"

namespace onnxopt::precision {

const measure::SampleSet* samplesOf(PassContext& context, measure::SampleSet& given) {
  const PassOptions& options = context.options;
  if (options.assessor != nullptr && (options.measure.enabled || options.precision.maxError))
    return options.assessor->samples(context.report);
  if (options.sampleFiles.empty()) return nullptr;
  return &(given = measure::SampleSet(options.sampleFiles, context.model));
}

std::shared_ptr<const Smoothing> smoothingFrom(const measure::SampleSet* samples, int64_t mostRows,
                                               PassContext& context, const FloatNodes& kept) {
  try {
    if (samples != nullptr && context.model.opset() >= kInt8Opset) {
      return std::make_shared<Smoothing>(context.model, kept, *samples, mostRows,
                                         runnerOf(context.options));
    }
  } catch (const RuntimeRefusal& error) {
    context.report.warnings.push_back(fmt::format(
        "weights are rounded without statistics, as the activations cannot be measured: {}",
        error.what()));
  }
  return std::make_shared<Smoothing>();
}

measure::SampleSet ownTextOf(PassContext& context, int64_t tokens) {
  constexpr int64_t kLength = 128;
  measure::SampleSet samples;
  const auto decoder = measure::Decoder::of(context.model);
  if (!decoder) return samples;
  for (const Ints& text :
       decoder->write(context.model, tokens / kLength, kLength, ~context.options.measure.seed,
                      runnerOf(context.options))) {
    samples.add(decoder->feed({&text, 1}, 0, std::ssize(text)), "text that the model wrote");
  }
  return samples;
}

}  // namespace onnxopt::precision
