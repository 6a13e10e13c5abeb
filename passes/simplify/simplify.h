#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

void addSimplifyRules(RuleSet& rules);

}  // namespace onnxopt
