#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::conv {

/// See docs/reference/rules.md.
Pass pass();

}  // namespace onnxopt::conv
