#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

void addSimplifyRules(RuleSet& rules);

}  // namespace onnxopt::simplify
