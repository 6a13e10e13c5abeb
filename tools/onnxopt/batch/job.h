#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "ir/io/data_ownership.h"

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
  /// The data files that were written for it, relative to the output folder.
  std::vector<std::string> dataFiles = {};
  /// Whether the model is at stagedPathOf, and not yet in its place.
  bool isStaged = false;
};

/// Optimizes one model unless it is up to date, and records its state. It never frees the model, so
/// give it a process of its own. `readers` knows its output's folder. Errors end up in the result.
JobResult runJob(const Request& request, const std::filesystem::path& model,
                 const io::DataReaders& readers);

}  // namespace onnxopt::cli
