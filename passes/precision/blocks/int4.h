#pragma once

#include "passes/precision/emitter.h"
#include "passes/precision/smoothing.h"

namespace onnxopt::precision::blocks {

/// DequantizeLinear has blocks and 4-bit types from this opset on.
inline constexpr int64_t kInt4Opset = 21;

/// Stores the weights of products and the tables of tokens in blocks of 4 bits. The layers that
/// cannot be, or that a plan gives 8 bits, go to an int8Emitter. `realistic` tells whether the
/// samples behind `smoothing` resemble real requests.
std::unique_ptr<Emitter> int4Emitter(const ChunkWriter& writer,
                                     const std::shared_ptr<const Smoothing>& smoothing,
                                     bool realistic);

}  // namespace onnxopt::precision::blocks
