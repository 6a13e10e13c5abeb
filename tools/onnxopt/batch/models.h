#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "tools/onnxopt/batch/model_requests.h"

namespace onnxopt::cli {

/// What lies below the input folder, relative to it and sorted.
struct BatchFiles {
  std::vector<std::filesystem::path> models = {};
  std::vector<std::filesystem::path> excludedModels = {};
  /// Without hidden files and folders, but with the models' data files.
  std::vector<std::filesystem::path> others = {};
  /// A line for each subfolder that is left out, safe to print.
  std::vector<std::string> warnings = {};
};

/// Throws Error if the folder holds no model, and UsageError if an output would land among the
/// inputs.
BatchFiles listBatch(const Request& request);

/// Models that share their weights stay in one shard.
std::vector<std::filesystem::path> shardOf(const std::vector<std::filesystem::path>& models,
                                           const ModelRequests& requests, Shard shard);

/// Null for a bad model, whose own job reports it.
std::unique_ptr<Model> loadIfPossible(const std::filesystem::path& path);

}  // namespace onnxopt::cli
