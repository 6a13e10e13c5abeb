#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Rules for a ScatterND that assigns to a slice.
void addScatterRules(RuleSet& rules);

}  // namespace onnxopt::simplify
