#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::attention {

void addRotaryFusionRules(RuleSet& rules);

}  // namespace onnxopt::attention
