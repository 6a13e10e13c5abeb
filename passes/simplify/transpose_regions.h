#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// The rule that chooses the layout of a whole region, so that Transposes around it cancel.
void addTransposeRegionRules(RuleSet& rules);

}  // namespace onnxopt::simplify
