#pragma once

#include "ir/tensor/chunks.h"
#include "passes/precision/emitter.h"

namespace onnxopt::precision {

/// Stores weights and computes in float16, wherever that neither overflows nor vanishes.
std::unique_ptr<Emitter> float16Emitter(ChunkWriter writer);

}  // namespace onnxopt::precision
