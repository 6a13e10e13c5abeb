#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Exact identities of arithmetic and logic.
void addAlgebraRules(RuleSet& rules);

}  // namespace onnxopt::simplify
