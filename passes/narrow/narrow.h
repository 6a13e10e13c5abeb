#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::narrow {

/// See docs/faster-models.md.
Pass pass();

}  // namespace onnxopt::narrow
