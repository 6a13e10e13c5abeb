#pragma once

#include "passes/rule.h"

namespace onnxopt {

/// The rules of fold-constants.
void addFoldingRules(RuleSet& rules);

}  // namespace onnxopt
