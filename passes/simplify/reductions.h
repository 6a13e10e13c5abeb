#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

/// Reductions that absorb their neighbors.
void addReductionRules(RuleSet& rules);

}  // namespace onnxopt
