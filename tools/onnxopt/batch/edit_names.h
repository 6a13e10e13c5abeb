#pragma once

#include <filesystem>
#include <vector>

#include "tools/onnxopt/batch/model_requests.h"

// In a batch, a name in --set-dim, --slice-output or another edit need only exist in some models.

namespace onnxopt::cli {

/// Removes from `options` the edits of names that `model` lacks.
void dropUnknownNames(OptimizeOptions& options, const Model& model);

/// Throws UsageError for a name that is in none of the models that it is given for. It reads them
/// until it has seen all names.
void requireEditNames(const ModelRequests& requests,
                      const std::vector<std::filesystem::path>& models);

}  // namespace onnxopt::cli
