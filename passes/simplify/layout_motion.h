#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Moves Transposes and reshapes across other operators, to where they cancel or merge.
void addLayoutMotionRules(RuleSet& rules);

}  // namespace onnxopt::simplify
