#pragma once

#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt::early_exit {

/// The outputs that look like early-exit ramps, shallowest first: scores of one shape
/// [rows, classes] that branch off a common trunk at different depths. Empty if there are not two.
/// The graph must be sorted and its types inferred. The names are not escaped.
std::vector<std::string> likelyExitRamps(const Model& model);

}  // namespace onnxopt::early_exit
