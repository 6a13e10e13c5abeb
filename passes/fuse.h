#pragma once

#include "passes/rule.h"

namespace onnxopt {

void addFuseRules(RuleSet& rules);

}  // namespace onnxopt
