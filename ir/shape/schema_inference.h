#pragma once

#include "ir/shape/native_shapes.h"

namespace onnxopt {

/// Infers a node without subgraphs by its operator's function in libonnx. Returns false if there is
/// no such function. The first call for a standard domain loads libonnx's schemas.
bool inferBySchema(const Node& node, OutputTypes& outputs);

/// Whether libonnx knows the operator, and defines it the same in both versions of its domain.
bool hasSameDefinition(const Node& node, int64_t version, int64_t otherVersion);

}  // namespace onnxopt
