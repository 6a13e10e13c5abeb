#pragma once

#include <optional>

#include "ir/node.h"

namespace onnxopt {

/// The shape of an Einsum whose equation spells out its result. libonnx overlooks that a label's
/// dimension of 1 broadcasts.
std::optional<Dims> shapeOfEinsum(const Node& einsum);

}  // namespace onnxopt
