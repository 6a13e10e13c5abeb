#pragma once

#include "ir/tensor/chunks.h"
#include "passes/precision/emitter.h"

namespace onnxopt::precision {

/// Runs products with a constant weight in 8 bits, and stores tables and filters in them.
std::unique_ptr<Emitter> int8Emitter(ChunkWriter writer);

}  // namespace onnxopt::precision
