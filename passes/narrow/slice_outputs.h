#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::narrow {

/// See docs/faster-models.md.
Pass sliceOutputsPass();

}  // namespace onnxopt::narrow
