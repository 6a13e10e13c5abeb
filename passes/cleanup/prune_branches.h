#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::cleanup {

void addPruningRules(RuleSet& rules);

}  // namespace onnxopt::cleanup
