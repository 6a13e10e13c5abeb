#pragma once

#include "passes/rule.h"

namespace onnxopt {

void addNoOpRules(RuleSet& rules);

}  // namespace onnxopt
