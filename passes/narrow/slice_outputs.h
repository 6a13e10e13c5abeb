#pragma once

#include <string>
#include <vector>

#include "passes/framework/pass.h"

namespace onnxopt::narrow {

/// See docs/reference/transformers.md.
Pass sliceOutputsPass();

/// The names of the outputs for which keeping only the last position would save much. Types must
/// have been inferred. Flattened positions are followed only after assumeEqualNamesAreEqual.
std::vector<std::string> outputsWorthSlicing(const Model& model);

}  // namespace onnxopt::narrow
