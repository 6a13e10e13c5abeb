#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <thread>

#include "tools/onnxopt/batch/batch_json.h"
#include "tools/onnxopt/batch/edit_names.h"
#include "tools/onnxopt/batch/job.h"
#include "tools/onnxopt/batch/models.h"
#include "tools/onnxopt/batch/other_files.h"
#include "tools/onnxopt/batch/processes.h"
#include "tools/onnxopt/batch/sharing.h"
#include "tools/onnxopt/batch/state.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/output/files.h"
#include "tools/onnxopt/output/table.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

void checkSideFiles(const Request& request, const ModelRequests& requests,
                    const BatchFiles& files) {
  if (!request.options.save.dryRun) checkWritable(statePath(request.operands[1], "any"));
  if (sideFiles(request).empty()) return;
  std::vector<fs::path> inUse;
  std::set<const Request*> seen;
  for (const fs::path& model : files.models) {
    if (seen.insert(&requests.of(model)).second)
      inUse = withOptionFiles(std::move(inUse), requests.of(model));
    for (const fs::path& folder : request.operands) {
      inUse.insert(inUse.end(), {folder / model, (folder / model).string() + ".data"});
    }
  }
  for (const fs::path& model : files.excludedModels) inUse.push_back(request.operands[0] / model);
  if (request.copyOtherFiles) {
    for (const fs::path& file : files.others) inUse.push_back(request.operands[1] / file);
  }
  checkTargets(sideFiles(request), inUse);
}

void printProblems(const Request& request, const JobResult& result) {
  if (result.status == JobStatus::Failed) return printError(result.error);
  for (const std::string& warning : parseReport(result.report).warnings) {
    printWarning(printable((request.operands[0] / result.model).string()) + ": " + warning);
  }
}

std::vector<JobResult> runJobs(const Request& request, const ModelRequests& requests,
                               const std::vector<fs::path>& models) {
  const size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const size_t jobs =
      std::clamp<size_t>(models.size(), 1, request.jobs != 0 ? request.jobs : cores);
  // Each job would otherwise read all the models beside its output.
  io::DataReaders readers;
  std::set<fs::path> folders;
  for (const fs::path& model : models) {
    if (folders.insert(model.parent_path()).second)
      readers.addFolder(request.operands[1] / model.parent_path());
  }

  std::vector<JobResult> results(models.size());
  ProgressBar bar(!request.quiet);
  size_t done = 0;
  const auto task = [&](size_t i) {
    Request own = requests.of(models[i]);
    unsigned& threads = own.options.passes.threads;
    if (threads == 0) threads = std::max<size_t>(cores / jobs, 1);
    return toJson(runJob(own, models[i], readers));
  };
  runInProcesses(models.size(), jobs, task, [&](size_t i, const ProcessResult& process) {
    JobResult& result = results[i];
    if (process.abnormalEnd.empty()) {
      result = parseJobResult(process.output);
    } else {
      result.error = printable((request.operands[0] / models[i]).string()) + ": its process " +
                     process.abnormalEnd;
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
void rejectBorrowedData(const Request& request, const ModelRequests& requests,
                        std::vector<JobResult>& results) {
  const fs::path& to = request.operands[1];
  for (JobResult& result : results) {
    if (result.status == JobStatus::Failed || requests.of(result.model).options.save.dryRun)
      continue;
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

std::vector<Table> tablesOf(const ModelRequests& requests, const std::vector<JobResult>& results) {
  Table models{{"Model", "Status", "Nodes before", "After", "Size before", "After"}, "llrrrr"};
  std::map<std::string, size_t> counts;
  for (const JobResult& result : results) {
    Row& row = models.rows.emplace_back(
        Row{result.model.string(), statusOf(requests.of(result.model), result)});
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

std::string markdownOf(const ModelRequests& requests, const std::vector<JobResult>& results) {
  std::vector<Table> tables = tablesOf(requests, results);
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

std::string dependencyRules(const ModelRequests& requests, const std::vector<JobResult>& results) {
  std::string rules;
  for (const JobResult& result : results) {
    if (result.status == JobStatus::Failed) continue;
    const Request& request = requests.of(result.model);
    rules += dependencyRule(request.operands[1] / result.model,
                            withOptionFiles(inputsOf(request, result), request));
  }
  return rules;
}

/// Returns whether any model fails --check.
bool reportChanges(const Request& request, const ModelRequests& requests,
                   const std::vector<JobResult>& results) {
  bool found = false;
  for (const JobResult& result : results) {
    if (!requests.of(result.model).check || !wouldChange(result)) continue;
    found = true;
    // Otherwise the table names it.
    if (request.quiet)
      printWarning(printable((request.operands[0] / result.model).string()) + ": it would change");
  }
  return found;
}

}  // namespace

int runBatch(const Request& request) {
  const BatchFiles files = listBatch(request);
  const ModelRequests requests(request, files);
  const std::vector<fs::path> models = shardOf(files.models, requests, request.shard);
  checkSideFiles(request, requests, files);
  requireEditNames(requests, files.models);
  std::ranges::for_each(request.configured.warnings, printWarning);
  std::ranges::for_each(files.warnings, printWarning);
  std::vector<JobResult> results = runJobs(request, requests, models);
  const std::string sharing = placeStagedModels(request, requests, results);
  rejectBorrowedData(request, requests, results);
  const OtherFiles others = handleOtherFiles(request, files, results);
  std::ranges::for_each(others.errors, printError);
  const bool failsCheck = reportChanges(request, requests, results);

  if (!request.quiet) print(toText(tablesOf(requests, results)) + sharing + summaryOf(others));
  // Only now are the names of the data files known.
  for (const JobResult& result : results) {
    std::vector<fs::path> inUse = inputsOf(request, result);
    for (const std::string& data : result.dataFiles) inUse.push_back(request.operands[1] / data);
    checkTargets(sideFiles(request), inUse);
  }
  for (const fs::path& path : request.reports) {
    writeSmallFile(path, isMarkdown(path) ? markdownOf(requests, results) : toJson(results));
  }
  if (!request.depfile.empty()) writeSmallFile(request.depfile, dependencyRules(requests, results));
  const auto failures = std::ranges::count(results, JobStatus::Failed, &JobResult::status);
  if (failures > 0 || !others.errors.empty()) return kFailed;
  return failsCheck ? kWouldChange : kDone;
}

}  // namespace onnxopt::cli
