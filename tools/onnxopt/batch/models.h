#pragma once

#include <filesystem>
#include <vector>

#include "tools/onnxopt/flags/request.h"

namespace onnxopt::cli {

/// The models of the requested shard, relative to the input folder and sorted. Throws Error if the
/// folder holds none, and UsageError if an output would land among the inputs.
std::vector<std::filesystem::path> modelsOfBatch(const Request& request);

}  // namespace onnxopt::cli
