#include <fmt/format.h>

#include <utility>

#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/flags/spelling.h"
#include "tools/onnxopt/output/files.h"
#include "tools/onnxopt/output/terminal.h"
#include "tools/onnxopt/tune/plain_settings.h"
#include "tools/onnxopt/tune/tune_output.h"

namespace onnxopt::cli {
namespace {

void checkTuning(const Request& request) {
  const PassOptions& passes = request.options.passes;
  if (!passes.measure.enabled) throw UsageError("tune runs the model; leave out --verify=false");
  const PrecisionOptions& precision = passes.precision;
  if (!precision.keep.empty() && !precision.type && !precision.maxError && precision.metric.empty())
    throw UsageError("--keep-precision does nothing without --max-error, --metric or --precision");
}

tune::TuneResult tuneWithProgress(std::unique_ptr<Model>& model, const Request& request) {
  // The bar and its label have to fit one line.
  constexpr size_t kLongestLabel = 46;
  ProgressBar bar(!request.quiet);
  tune::TuneOptions options{
      .given = request.options,
      .optionsWith =
          [&](const tune::Flags& added) {
            return plainRequest(plainSettings(request, added)).options;
          },
      .seconds = request.tuneSeconds,
      .progress =
          [&](std::string_view activity, double spent) {
            constexpr double kSteps = 1000;
            bar.update(static_cast<uint64_t>(kSteps * std::min(spent / request.tuneSeconds, 1.0)),
                       static_cast<uint64_t>(kSteps),
                       fmt::format("{:.0f} s, {}", spent, activity).substr(0, kLongestLabel));
          }};
  if (request.options.passes.sampleFiles.empty()) {
    std::swap(options.sampleSizes.inputShapes, options.given.edits.inputShapes);
    std::swap(options.sampleSizes.dimensions, options.given.edits.dimensions);
  }
  return tune::tuneModel(model, request.operands[1], options);
}

}  // namespace

int runTune(const Request& request) {
  checkTuning(request);
  checkWritable(request.operands[1]);
  std::unique_ptr<Model>& model = loadUntilExit(request.operands[0]);

  // Whatever could go wrong with the side files must go wrong before the search.
  checkSideFiles(request, withOptionFiles(filesOf(*model), request));
  const auto configWith = [&](const tune::Flags& added) {
    return configText(commands().front(), plainSettings(request, added), request.savedConfig);
  };
  if (!request.savedConfig.empty()) configWith({{"verify", {"true"}}});

  const tune::TuneResult result = tuneWithProgress(model, request);
  PendingFiles pending;
  for (const std::filesystem::path& path : request.reports)
    pending.add(path, isMarkdown(path) ? toMarkdown(result, request) : toJson(result, request));
  if (!request.savedConfig.empty())
    pending.add(request.savedConfig, configWith(result.trials[result.winner].flags));
  for (const std::string& warning : result.warnings) printWarning(warning);
  if (!request.quiet) print(toText(result, request));
  pending.commit();
  return kDone;
}

}  // namespace onnxopt::cli
