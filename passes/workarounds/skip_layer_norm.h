#pragma once

#include <cstddef>

#include "ir/graph.h"

namespace onnxopt::workarounds {

/// Puts a Reshape behind each residual Add that ONNX Runtime could fuse with the layer
/// normalization after it. `graph` must be sorted and typed. Returns the number of Reshapes.
size_t separateResidualsFromNormalizations(Graph& graph);

}  // namespace onnxopt::workarounds
