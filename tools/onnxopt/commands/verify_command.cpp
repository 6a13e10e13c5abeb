#include <fmt/format.h>

#include "passes/framework/measuring.h"
#include "passes/padding/marker.h"
#include "passes/padding/padding.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/verify_flags.h"
#include "tools/onnxopt/output/report_json.h"
#include "tools/onnxopt/output/summary.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {

int runVerify(const Request& request) {
  Model& reference = *loadUntilExit(request.operands[0]);
  Model& candidate = *loadUntilExit(request.operands[1]);
  // No runtime runs a marker, and it changes no value.
  padding::removePaddingMarkers(reference);
  padding::removePaddingMarkers(candidate);
  ProgressBar bar(!request.quiet);
  VerifyOptions options = verifyOptionsOf(request.options.passes, request.options.comparison);
  options.runner.progress = bar.listener();
  const std::unique_ptr<Model> sized = sizedForSamples(reference, request);
  options.sizedLike = sized.get();
  IntendedChanges changes;
  if (padding::describesPadding(request.options.passes.padding)) {
    changes.push_back(padding::ignoringPadding(reference, request.options.passes));
  }
  const Verdict verdict =
      compareModels(reference, candidate, request.options.passes.sampleFiles, options, changes);
  bar.clear();
  for (const std::string& warning : verdict.warnings) printWarning(warning);
  if (request.json) {
    print(toJson(verdict));
  } else if (!request.quiet) {
    print(summaryOf(verdict));
  }
  if (verdict.passed) return kDone;
  throw NotVerified(
      fmt::format("{}: not verified: {}", printable(request.operands[1].string()),
                  explanationOf(verdict)),
      {.input = request.operands[0], .output = request.operands[1], .verdict = verdict});
}

}  // namespace onnxopt::cli
