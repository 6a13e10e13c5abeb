#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

void addValueRangeRules(RuleSet& rules);

}  // namespace onnxopt
