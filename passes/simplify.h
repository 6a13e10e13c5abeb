#pragma once

#include "passes/rule.h"

namespace onnxopt {

void addSimplifyRules(RuleSet& rules);

}  // namespace onnxopt
