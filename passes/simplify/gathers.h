#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Gathers and scatters whose indices are known to be regular.
void addGatherRules(RuleSet& rules);

}  // namespace onnxopt::simplify
