#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::cleanup {

void addValueRangeRules(RuleSet& rules);

}  // namespace onnxopt::cleanup
