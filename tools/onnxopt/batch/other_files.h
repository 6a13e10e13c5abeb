#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/onnxopt/batch/job.h"
#include "tools/onnxopt/batch/models.h"

// The files beside a batch's models: configurations, tokenizers and the like.

namespace onnxopt::cli {

struct OtherFiles {
  /// Both are relative to the folders. What the output folder has from an earlier run is in
  /// neither.
  std::vector<std::filesystem::path> copied = {};
  std::vector<std::filesystem::path> leftBehind = {};
  /// Safe to print.
  std::vector<std::string> errors = {};
};

/// Copies them if the request says so, apart from the weights of any model. That is the work of the
/// first shard, and a dry run does nothing.
OtherFiles handleOtherFiles(const Request& request, const BatchFiles& files,
                            const std::vector<JobResult>& results);

/// A line for the summary, or nothing.
std::string summaryOf(const OtherFiles& files);

}  // namespace onnxopt::cli
