#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "tools/onnxopt/batch/batch_json.h"
#include "tools/onnxopt/batch/job.h"
#include "tools/onnxopt/batch/models.h"
#include "tools/onnxopt/batch/other_files.h"
#include "tools/onnxopt/batch/processes.h"
#include "tools/onnxopt/batch/size_names.h"
#include "tools/onnxopt/batch/state.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/output/files.h"
#include "tools/onnxopt/output/table.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

void checkSideFiles(const Request& request, const std::vector<fs::path>& models) {
  if (!request.options.save.dryRun) checkWritable(statePath(request.operands[1], "any"));
  std::vector<fs::path> inUse = withOptionFiles({}, request);
  for (const fs::path& model : models) {
    for (const fs::path& folder : request.operands) {
      inUse.insert(inUse.end(), {folder / model, (folder / model).string() + ".data"});
    }
  }
  checkTargets(sideFiles(request), inUse);
}

void printProblems(const Request& request, const JobResult& result) {
  if (result.status == JobStatus::Failed) return printError(result.error);
  for (const std::string& warning : parseReport(result.report).warnings) {
    printWarning(printable((request.operands[0] / result.model).string()) + ": " + warning);
  }
}

std::vector<JobResult> runJobs(Request request, const std::vector<fs::path>& models) {
  const size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const size_t jobs =
      std::clamp<size_t>(models.size(), 1, request.jobs != 0 ? request.jobs : cores);
  unsigned& threads = request.options.passes.threads;
  if (threads == 0) threads = std::max<size_t>(cores / jobs, 1);

  std::vector<JobResult> results(models.size());
  ProgressBar bar(!request.quiet);
  size_t done = 0;
  const auto task = [&](size_t i) { return toJson(runJob(request, models[i])); };
  runInProcesses(models.size(), jobs, task, [&](size_t i, const ProcessResult& process) {
    JobResult& result = results[i];
    if (process.accident.empty()) {
      result = parseJobResult(process.output);
    } else {
      result.error = printable((request.operands[0] / models[i]).string()) + ": its process " +
                     process.accident;
    }
    result.model = models[i];
    bar.clear();
    printProblems(request, result);
    ++done;
    bar.update(done, models.size(), fmt::format("{} of {} models", done, models.size()));
  });
  return results;
}

/// An output that refers to a missing file would silently read another model's weights if we had
/// just written those under that name.
void rejectBorrowedData(const Request& request, std::vector<JobResult>& results) {
  const fs::path& to = request.operands[1];
  for (JobResult& result : results) {
    if (result.status == JobStatus::Failed) continue;
    for (const std::string& location : parseReport(result.report).missingData) {
      const fs::path data = dataPathOf(result.model, location);
      const fs::path other = fs::path(data).replace_extension();
      if (!holdsWeightsOf(to, data, other)) continue;
      fs::remove(to / result.model);
      result = {
          .model = result.model,
          .error = fmt::format(
              "{}: its missing data file {} has the name of the weights of {}; rename that model",
              printable((request.operands[0] / result.model).string()), quote(location),
              quote(other.string()))};
      printError(result.error);
      break;
    }
  }
}

bool wouldChange(const JobResult& result) {
  return result.status == JobStatus::Optimized && parseReport(result.report).changed;
}

std::string statusOf(const Request& request, const JobResult& result) {
  if (!request.options.save.dryRun || result.status != JobStatus::Optimized)
    return nameOf(result.status);
  return wouldChange(result) ? "would change" : "would not change";
}

std::vector<Table> tablesOf(const Request& request, const std::vector<JobResult>& results) {
  Table models{{"Model", "Status", "Nodes before", "After", "Size before", "After"}, "llrrrr"};
  std::map<std::string, size_t> counts;
  for (const JobResult& result : results) {
    Row& row = models.rows.emplace_back(Row{result.model.string(), statusOf(request, result)});
    ++counts[row.back()];
    if (result.status == JobStatus::Failed) continue;
    const ReportOutline report = parseReport(result.report);
    row.insert(row.end(), {formatCount(report.nodesBefore), formatCount(report.nodesAfter),
                           formatBytes(report.bytesBefore), formatBytes(report.bytesAfter)});
  }
  Table totals{{"Status", "Models"}, "lr"};
  for (const auto& [status, count] : counts) totals.rows.push_back({status, formatCount(count)});
  return {models, totals};
}

std::string markdownOf(const Request& request, const std::vector<JobResult>& results) {
  std::vector<Table> tables = tablesOf(request, results);
  Table& errors = tables.emplace_back(Table{{"Errors"}, "l"});
  for (const JobResult& result : results) {
    if (result.status == JobStatus::Failed) errors.rows.push_back({result.error});
  }
  return toMarkdown(tables);
}

std::vector<fs::path> inputsOf(const Request& request, const JobResult& result) {
  std::vector<fs::path> inputs(result.inputs.begin(), result.inputs.end());
  for (fs::path& input : inputs) input = request.operands[0] / input;
  return inputs;
}

std::string dependencyRules(const Request& request, const std::vector<JobResult>& results) {
  std::string rules;
  for (const JobResult& result : results) {
    if (result.status == JobStatus::Failed) continue;
    rules += dependencyRule(request.operands[1] / result.model,
                            withOptionFiles(inputsOf(request, result), request));
  }
  return rules;
}

}  // namespace

int runBatch(const Request& request) {
  const BatchFiles files = listBatch(request);
  const std::vector<fs::path> models = shardOf(files.models, request.shard);
  checkSideFiles(request, models);
  requireSizeNames(request, files.models);
  std::ranges::for_each(files.warnings, printWarning);
  std::vector<JobResult> results = runJobs(request, models);
  if (!request.options.save.dryRun) rejectBorrowedData(request, results);
  const OtherFiles others = handleOtherFiles(request, files, results);
  std::ranges::for_each(others.errors, printError);

  if (!request.quiet) print(toText(tablesOf(request, results)) + summaryOf(others));
  // Only now are the names of the data files known.
  for (const JobResult& result : results)
    checkTargets(sideFiles(request), inputsOf(request, result));
  for (const fs::path& path : request.reports) {
    writeSmallFile(path, isMarkdown(path) ? markdownOf(request, results) : toJson(results));
  }
  if (!request.depfile.empty()) writeSmallFile(request.depfile, dependencyRules(request, results));
  const auto failures = std::ranges::count(results, JobStatus::Failed, &JobResult::status);
  if (failures > 0 || !others.errors.empty()) return kFailed;
  return request.check && std::ranges::any_of(results, wouldChange) ? kWouldChange : kDone;
}

}  // namespace onnxopt::cli
