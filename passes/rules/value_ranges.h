#pragma once

#include "passes/rule.h"

namespace onnxopt {

void addValueRangeRules(RuleSet& rules);

}  // namespace onnxopt
