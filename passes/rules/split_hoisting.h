#pragma once

#include "passes/rule.h"

namespace onnxopt {

/// Rules that do once, ahead of a Split, what is done to each of its parts.
void addSplitHoistingRules(RuleSet& rules);

}  // namespace onnxopt
