#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

void addNoOpRules(RuleSet& rules);

}  // namespace onnxopt
