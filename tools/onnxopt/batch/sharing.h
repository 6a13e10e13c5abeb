#pragma once

#include <string>
#include <vector>

#include "tools/onnxopt/batch/job.h"
#include "tools/onnxopt/batch/model_requests.h"

// --share-weights. Jobs leave their models in the state folder, and those of a folder then move
// into place together.

namespace onnxopt::cli {

/// Puts the staged models among `results` in place, and deletes the shared weights that nothing
/// uses any more. If that fails for a folder, so do its staged models, and their errors are
/// printed. Returns lines for the summary.
std::string placeStagedModels(const Request& batch, const ModelRequests& requests,
                              std::vector<JobResult>& results);

}  // namespace onnxopt::cli
