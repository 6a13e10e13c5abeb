#pragma once

#include <string>
#include <string_view>

#include "ir/tensor/tensor.h"

// XXH3's 128 bits, as 32 hexadecimal digits.

namespace onnxopt::io {

std::string contentHash(std::string_view bytes);

/// Reads the range a piece at a time. Throws Error.
std::string contentHash(const Tensor::FileRange& range);

}  // namespace onnxopt::io
