#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// One Gather for several operators that only move blocks of one tensor.
void addBlockMoveRules(RuleSet& rules);

}  // namespace onnxopt::simplify
