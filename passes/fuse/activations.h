#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that recognize activation functions that are spelled out.
void addActivationRules(RuleSet& rules);

}  // namespace onnxopt::fuse
