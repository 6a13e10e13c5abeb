#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::lower {

/// See docs/other-runtimes.md.
Pass pass();

}  // namespace onnxopt::lower
