#pragma once

#include <string>

#include "tools/onnxopt/batch/job.h"
#include "tools/onnxopt/batch/state.h"

namespace onnxopt::cli {

/// A batch's report.
std::string toJson(const std::vector<JobResult>& results);

std::string toJson(const ModelState& state);
/// Absent if it is damaged, or of another format.
std::optional<ModelState> parseModelState(const std::string& text);

/// The form in which a job's process hands its result to the batch.
std::string toJson(const JobResult& result);
JobResult parseJobResult(const std::string& text);

/// What a batch reads from a model's report.
struct ReportOutline {
  bool changed;
  uint64_t nodesBefore;
  uint64_t nodesAfter;
  uint64_t bytesBefore;
  uint64_t bytesAfter;
  std::vector<std::string> missingData;
  std::vector<std::string> warnings;
};
ReportOutline parseReport(const std::string& text);

}  // namespace onnxopt::cli
