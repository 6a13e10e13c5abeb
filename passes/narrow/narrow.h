#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::narrow {

/// See docs/reference/transformers.md.
Pass pass();

}  // namespace onnxopt::narrow
