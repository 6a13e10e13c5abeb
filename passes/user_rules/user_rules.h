#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::user_rules {

/// See docs/rules-of-your-own.md.
Pass pass();

}  // namespace onnxopt::user_rules
