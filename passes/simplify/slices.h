#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Cutting tensors apart and joining them: Slice, Split and Concat.
void addSliceRules(RuleSet& rules);

}  // namespace onnxopt::simplify
