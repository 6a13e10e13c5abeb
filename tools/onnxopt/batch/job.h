#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace onnxopt::cli {

struct Request;

enum class JobStatus : uint8_t { Optimized, UpToDate, Failed };

/// "optimized", "up-to-date" or "failed".
std::string nameOf(JobStatus status);

/// What became of one model of a batch.
struct JobResult {
  /// Relative to both folders.
  std::filesystem::path model;
  JobStatus status = JobStatus::Failed;
  /// Safe to print.
  std::string error = {};
  /// The single-run report as JSON, unless it failed.
  std::string report = {};
  /// The model and its data files, relative to the input folder.
  std::vector<std::string> inputs = {};
};

/// Optimizes one model unless it is up to date, and records its state. It never frees the model, so
/// give it a process of its own. Errors end up in the result.
JobResult runJob(const Request& request, const std::filesystem::path& model);

}  // namespace onnxopt::cli
