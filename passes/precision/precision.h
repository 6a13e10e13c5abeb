#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::precision {

/// See docs/precision.md.
Pass pass();

}  // namespace onnxopt::precision
