#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Leaves to broadcasting what Expand, Tile and ConstantOfShape would write out.
void addExpansionRules(RuleSet& rules);

}  // namespace onnxopt::simplify
