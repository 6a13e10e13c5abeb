#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

void addMergingRules(RuleSet& rules);

}  // namespace onnxopt
