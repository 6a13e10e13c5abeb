#pragma once

#include <string_view>

#include "ir/io/samples/samples.h"

// NumPy's file formats. Both functions throw Error.

namespace onnxopt::io {

TensorPtr parseNpy(std::string_view bytes);

/// A zip archive of .npy files, stored or deflated.
NamedTensors parseNpz(std::string_view bytes);

}  // namespace onnxopt::io
