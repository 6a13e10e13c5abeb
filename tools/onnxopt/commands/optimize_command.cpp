#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "ir/io/load.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/output/comparison.h"
#include "tools/onnxopt/output/files.h"
#include "tools/onnxopt/output/report_json.h"
#include "tools/onnxopt/output/summary.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

/// Removes `folder` and its parents while they are empty, but not `limit`.
void removeEmptyFolders(fs::path folder, const fs::path& limit) {
  while (folder != limit && rmdir(folder.c_str()) == 0) folder = folder.parent_path();
}

Report optimizeWithProgress(std::unique_ptr<Model>& model, const Request& request,
                            const std::function<void(const Report&)>& beforeCommit) {
  ProgressBar bar(!request.quiet);
  OptimizeOptions options = request.options;
  options.beforeCommit = beforeCommit;
  options.passes.progress = bar.listener();
  options.save.progress = [&](uint64_t done, uint64_t total) {
    bar.update(done, total, formatBytes(done) + " of " + formatBytes(total));
  };
  const fs::path& output = request.operands[1];
  const fs::path existing = nearestExistingParent(output);
  try {
    return optimizeModel(model, output, options);
  } catch (...) {
    removeEmptyFolders(output.parent_path(), existing);
    throw;
  }
}

std::string markdownReport(const ModelDescription& before, Model& result, const Report& report) {
  Table remarks{{"Notes"}, "l"};
  for (const std::string& line : report.passes.warnings) remarks.rows.push_back({line});
  for (const std::string& line : remarksOn(report)) remarks.rows.push_back({line});
  if (report.verdict && !report.verdict->passed) {
    remarks.rows.push_back({"Not verified: " + explanationOf(*report.verdict)});
    return toMarkdown({outputsOf(*report.verdict), remarks});
  }
  if (report.verdict) remarks.rows.push_back({"Verified"});
  ModelDescription after = describeModel(result);
  after.path = report.output;
  after.bytes = report.saved.totalBytes;
  return comparisonAsMarkdown(before, after) + (remarks.rows.empty() ? "" : "\n") +
         toMarkdown({remarks});
}

void printWarnings(const Report& report) {
  for (const std::string& warning : report.passes.warnings) {
    printWarning(fmt::format("{}: {}", printable(report.input.string()), warning));
  }
}

}  // namespace

int runOptimize(const Request& request) {
  const fs::path& output = request.operands[1];
  if (!request.options.save.dryRun) checkWritable(output);
  std::unique_ptr<Model>& model = loadUntilExit(request.operands[0]);

  // Whatever could go wrong with the side files must go wrong before the model is written.
  const std::vector<fs::path> inUse = withOptionFiles(filesOf(*model), request);
  const std::string rule = request.depfile.empty() ? "" : dependencyRule(output, inUse);
  checkSideFiles(request, inUse);

  std::optional<ModelDescription> before;
  if (std::ranges::any_of(request.reports, isMarkdown)) {
    before = describeModel(*loadModel(request.operands[0]));
  }
  PendingFiles pending;
  const auto addReports = [&](const Report& report) {
    const std::string markdown = before ? markdownReport(*before, *model, report) : "";
    for (const fs::path& path : request.reports) {
      pending.add(path, isMarkdown(path) ? markdown : toJson(report));
    }
  };
  try {
    const Report report = optimizeWithProgress(model, request, [&](const Report& finished) {
      addReports(finished);
      if (!request.depfile.empty()) pending.add(request.depfile, rule);
    });
    printWarnings(report);
    if (!request.quiet) print(summaryOf(report, request.verbose));
    // A configuration has its options chosen, perhaps by tune.
    if (!request.quiet && request.config.empty()) print(fmt::format("\n{}\n", kTuneHint));
    pending.commit();
    return request.check && report.changed ? kWouldChange : kDone;
  } catch (const NotVerified& error) {
    printWarnings(error.report());
    if (!request.quiet) print(summaryOf(error.report().verdict.value()));
    addReports(error.report());
    pending.commit();
    throw;
  }
}

}  // namespace onnxopt::cli
