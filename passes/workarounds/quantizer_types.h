#pragma once

#include <cstddef>

#include "ir/model.h"

namespace onnxopt::workarounds {

/// Where ONNX Runtime would merge two quantizers in a row, moves the second from uint8 to int8 or
/// back. That gives the same numbers, and the runtime merges only quantizers of one type. Returns
/// the number that it moved.
size_t separateQuantizersByType(Model& model);

}  // namespace onnxopt::workarounds
