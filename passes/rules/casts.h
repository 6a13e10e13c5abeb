#pragma once

#include "passes/rule.h"

namespace onnxopt {

/// Fewer conversions between element types.
void addCastRules(RuleSet& rules);

}  // namespace onnxopt
