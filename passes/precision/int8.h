#pragma once

#include "ir/tensor/chunks.h"
#include "passes/precision/calibrated/convolutions.h"
#include "passes/precision/emitter.h"
#include "passes/precision/smoothing.h"

namespace onnxopt::precision {

/// MatMulInteger is of opset 10, and negative axes of 11.
inline constexpr int64_t kInt8Opset = 11;

/// Runs products with a constant weight in 8 bits, and any `convolutions`. Tables and other filters
/// are stored in 8 bits.
std::unique_ptr<Emitter> int8Emitter(ChunkWriter writer, std::shared_ptr<const Smoothing> smoothing,
                                     std::optional<calibrated::Convolutions> convolutions = {});

}  // namespace onnxopt::precision
