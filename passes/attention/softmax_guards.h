#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::attention {

void addSoftmaxGuardRules(RuleSet& rules);

}  // namespace onnxopt::attention
