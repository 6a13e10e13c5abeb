#pragma once

#include <string>
#include <vector>

#include "passes/framework/pass.h"

namespace onnxopt::narrow {

/// See docs/reference/transformers.md.
Pass sliceOutputsPass();

/// A sentence for each output where --slice-output would save much. They are safe to print. Types
/// must have been inferred.
std::vector<std::string> sliceOutputHints(const Model& model);

}  // namespace onnxopt::narrow
