#pragma once

#include "ir/shape/native_shapes.h"

namespace onnxopt {

/// Infers an operator of com.microsoft, as ONNX Runtime's kernels shape its results. Returns false
/// for a form that it does not cover.
bool inferContrib(const Node& node, OutputTypes& outputs);

}  // namespace onnxopt
