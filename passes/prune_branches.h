#pragma once

#include "passes/rule.h"

namespace onnxopt {

void addPruningRules(RuleSet& rules);

}  // namespace onnxopt
