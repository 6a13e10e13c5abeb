#pragma once

#include <onnx/defs/schema.h>

#include "ir/opset/adapters.h"

namespace onnxopt::io {

/// Refuses a converted node that reads or gives an element type which its operator lacks in the
/// target opset. libonnx's converter checks that for only some operators.
void checkElementTypes(const Node& node, const onnx::OpSchema& target, OpsetChange change);

}  // namespace onnxopt::io
