#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::user_rules {

/// See docs/reference/custom-rules.md.
Pass pass();

}  // namespace onnxopt::user_rules
