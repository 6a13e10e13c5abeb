#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

/// Exact identities of arithmetic and logic.
void addAlgebraRules(RuleSet& rules);

}  // namespace onnxopt
