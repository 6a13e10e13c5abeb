#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

/// Cutting tensors apart and joining them: Slice, Split and Concat.
void addSliceRules(RuleSet& rules);

}  // namespace onnxopt
