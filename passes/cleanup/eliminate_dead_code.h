#pragma once

#include "passes/framework/pass.h"
#include "passes/framework/rule.h"

namespace onnxopt::cleanup {

/// Dead nodes and outputs go while the other rules run, as a dead reader would hold those back.
void addDeadCodeRules(RuleSet& rules);

/// Removes the constants that were never read, which no worklist reaches.
size_t eliminateDeadCode(PassContext& context);

}  // namespace onnxopt::cleanup
