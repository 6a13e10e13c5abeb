#pragma once

#include "ir/tensor/chunks.h"
#include "passes/precision/converter.h"

namespace onnxopt::precision {

/// Runs products with a constant weight in 8 bits, and stores tables and filters in them.
std::unique_ptr<Converter> int8Converter(ChunkWriter writer);

}  // namespace onnxopt::precision
