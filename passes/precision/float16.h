#pragma once

#include "ir/tensor/chunks.h"
#include "passes/precision/converter.h"

namespace onnxopt::precision {

/// Stores weights and computes in float16, wherever that neither overflows nor vanishes.
std::unique_ptr<Converter> float16Converter(ChunkWriter writer);

}  // namespace onnxopt::precision
