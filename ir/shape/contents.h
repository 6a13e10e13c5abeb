#pragma once

#include <optional>

#include "ir/node.h"

namespace onnxopt {

/// The elements of output `index`, if it is a small int64, int32 or bool tensor and something is
/// known about them. The node's output types must be inferred already.
std::optional<Dims> inferContents(const Node& node, size_t index);

/// The dimensions that a Shape node gives.
std::optional<Dims> dimensionsReadBy(const Node& shape);

}  // namespace onnxopt
