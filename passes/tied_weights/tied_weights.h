#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::tied_weights {

/// See docs/reference/transformers.md.
Pass pass();

}  // namespace onnxopt::tied_weights
