#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Fewer conversions between element types.
void addCastRules(RuleSet& rules);

}  // namespace onnxopt::simplify
