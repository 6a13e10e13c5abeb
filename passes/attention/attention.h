#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::attention {

/// See docs/reference/transformers.md.
Pass pass();

}  // namespace onnxopt::attention
