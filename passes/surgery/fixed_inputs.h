#pragma once

#include <set>
#include <string>
#include <vector>

#include "passes/surgery/interface_edits.h"

// --set-dim, --input-shape, --set-input and --freeze-initializers.

namespace onnxopt::surgery {

/// Applies those four of `edits`, and adds to `notes`. Throws UsageError.
void fixInputs(Model& model, const InterfaceEdits& edits, std::vector<std::string>& notes);

/// The names that --set-dim can fix in `model`: those of its inputs' dimensions, and those in any
/// formula that `given` settles.
std::set<std::string> dimensionNames(const Model& model,
                                     const std::map<std::string, int64_t>& given);

}  // namespace onnxopt::surgery
