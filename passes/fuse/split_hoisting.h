#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that compute once, ahead of a Split, what is computed for each of its parts.
void addSplitHoistingRules(RuleSet& rules);

}  // namespace onnxopt::fuse
