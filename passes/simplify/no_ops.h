#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

void addNoOpRules(RuleSet& rules);

}  // namespace onnxopt::simplify
