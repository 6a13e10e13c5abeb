#pragma once

#include <optional>

#include "ir/node.h"

namespace onnxopt::lower {

/// Builds, in front of `node`, the function by which ONNX defines its operator, and returns a value
/// for each output. Absent, with nothing built, if there is none for the model's opset.
std::optional<Values> expandFunctionBody(Node& node);

}  // namespace onnxopt::lower
