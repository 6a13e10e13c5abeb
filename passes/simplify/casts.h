#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

/// Fewer conversions between element types.
void addCastRules(RuleSet& rules);

}  // namespace onnxopt
