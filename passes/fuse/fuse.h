#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

void addFuseRules(RuleSet& rules);

}  // namespace onnxopt
