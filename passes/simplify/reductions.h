#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Reductions that absorb their neighbors.
void addReductionRules(RuleSet& rules);

}  // namespace onnxopt::simplify
