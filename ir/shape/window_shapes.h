#pragma once

#include <optional>

#include "ir/node.h"

// The shapes of operators that slide a window over the spatial axes of [N, C, ...].

namespace onnxopt {

/// Conv, ConvInteger or QLinearConv with these weights.
std::optional<Dims> shapeOfConv(const Node& conv, const Value* weights);
std::optional<Dims> shapeOfConvTranspose(const Node& conv);
/// MaxPool, AveragePool or LpPool.
std::optional<Dims> shapeOfPool(const Node& pool);
/// The sizes that cannot be 0 if `pool` succeeds. ONNX Runtime refuses to pool an empty axis,
/// except in an empty batch.
Dims nonZeroRequirementsOfPool(const Node& pool);
std::optional<Dims> shapeOfGlobalPool(const Node& pool);
/// Resize or Upsample.
std::optional<Dims> shapeOfResize(const Node& resize);

}  // namespace onnxopt
