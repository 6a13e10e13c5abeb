#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that reshape and transpose a tensor once, ahead of the Split that takes it apart.
void addSplitLayoutRules(RuleSet& rules);

}  // namespace onnxopt::fuse
