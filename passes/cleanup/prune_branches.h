#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

void addPruningRules(RuleSet& rules);

}  // namespace onnxopt
