#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that recognize decomposed activation functions.
void addActivationRules(RuleSet& rules);

}  // namespace onnxopt::fuse
