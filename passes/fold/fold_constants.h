#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fold {

/// The rules of fold-constants.
void addFoldingRules(RuleSet& rules);

}  // namespace onnxopt::fold
