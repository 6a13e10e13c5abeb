#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::attention {

void addAttentionFusionRules(RuleSet& rules);

}  // namespace onnxopt::attention
