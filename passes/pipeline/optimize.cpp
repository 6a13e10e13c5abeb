#include "passes/pipeline/optimize.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/io/load.h"
#include "passes/pipeline/registry.h"
#include "passes/pipeline/save_result.h"
#include "passes/pipeline/transform.h"

namespace onnxopt {

namespace fs = std::filesystem;

std::string explanationOf(const Verdict& verdict) {
  std::string text = verdict.failure;
  if (const auto& first = verdict.firstDifference) {
    text += fmt::format(
        "; the first value that differs is '{}', from the {} node{}, by up to {:.3g}", first->value,
        first->op, first->node.empty() ? "" : fmt::format(" '{}'", first->node),
        first->largestError);
  }
  if (!verdict.skipPasses.empty()) {
    text += fmt::format("; --skip-passes={} avoids it",
                        printable(fmt::format("{}", fmt::join(verdict.skipPasses, ","))));
  }
  return text;
}

fs::path nearestExistingParent(const fs::path& path) {
  fs::path folder = path.parent_path();
  std::error_code ignored;
  while (folder.has_relative_path() && !fs::exists(folder, ignored)) folder = folder.parent_path();
  return folder.empty() ? "." : folder;
}

Report makeResult(std::unique_ptr<Model>& model, const fs::path& output,
                  const OptimizeOptions& options) {
  Stopwatch stopwatch;
  Report report{.input = model->sourcePath, .output = output};
  report.operatorsBefore = countOperators(*model);
  report.bytesBefore = storedBytes(*model);
  // The output's disk has to hold the weights anyway, while the temporary folder may be in memory.
  if (!options.save.dryRun) model->spillFolder = nearestExistingParent(output);

  const std::string prefix = printable(report.input.string()) + ": ";
  try {
    if (const auto checker = transform(model, options, report))
      report.verdict = checker->check(*model, report.passes);
  } catch (const UsageError& error) {
    throw UsageError(prefix + error.what());
  } catch (const Error& error) {
    throw Error(prefix + error.what());
  }
  if (report.verdict && !report.verdict->passed) {
    report.operatorsAfter = countOperators(*model);
    report.seconds = stopwatch.lap();
    throw NotVerified(
        prefix + "not verified, so no model was written: " + explanationOf(*report.verdict),
        report);
  }
  return report;
}

Report optimizeModel(std::unique_ptr<Model>& model, const fs::path& output,
                     const OptimizeOptions& options) {
  Stopwatch stopwatch;
  Report report = makeResult(model, output, options);
  saveResult(*model, options, report, stopwatch);
  return report;
}

Report optimizeFile(const fs::path& input, const fs::path& output, const OptimizeOptions& options) {
  checkPassNames(options.passes);
  std::unique_ptr<Model> model = loadModel(input);
  return optimizeModel(model, output, options);
}

}  // namespace onnxopt
