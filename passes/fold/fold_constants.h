#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

/// The rules of fold-constants.
void addFoldingRules(RuleSet& rules);

}  // namespace onnxopt
