#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::conv {

/// See docs/rules/conv.md.
Pass pass();

}  // namespace onnxopt::conv
