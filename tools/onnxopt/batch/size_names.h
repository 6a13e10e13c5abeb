#pragma once

#include <filesystem>
#include <vector>

#include "tools/onnxopt/flags/request.h"

// In a batch, a name in --set-dim or --input-shape need only exist in some of the models.

namespace onnxopt::cli {

/// `edits`, without such names that `model` lacks.
surgery::InterfaceEdits withoutUnknownSizes(surgery::InterfaceEdits edits, const Model& model);

/// Throws UsageError for a name that none of `models` has. It reads them until it has seen all.
void requireSizeNames(const Request& request, const std::vector<std::filesystem::path>& models);

}  // namespace onnxopt::cli
