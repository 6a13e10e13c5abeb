#pragma once

#include "passes/rule.h"

namespace onnxopt {

void addMergingRules(RuleSet& rules);

}  // namespace onnxopt
