#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Runs of Reshape, Flatten, Squeeze, Unsqueeze and Transpose, in as few nodes as possible.
void addLayoutChainRules(RuleSet& rules);

}  // namespace onnxopt::simplify
