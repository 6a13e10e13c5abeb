#pragma once

#include "ir/node.h"

namespace onnxopt::lower {

/// Builds, in front of `node`, the function by which ONNX defines its operator, and returns a value
/// for each output. Empty, with nothing built, if there is none that the model's opset can hold.
Values expandFunctionBody(Node& node);

}  // namespace onnxopt::lower
