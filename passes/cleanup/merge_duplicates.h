#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::cleanup {

void addMergingRules(RuleSet& rules);

}  // namespace onnxopt::cleanup
