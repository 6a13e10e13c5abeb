#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

void addCastRoundTripRules(RuleSet& rules);

}  // namespace onnxopt::simplify
