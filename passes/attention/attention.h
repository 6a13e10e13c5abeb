#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::attention {

/// See docs/faster-models.md.
Pass pass();

}  // namespace onnxopt::attention
