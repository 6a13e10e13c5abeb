#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// The rule that recognizes a dilated convolution.
void addDilationRules(RuleSet& rules);

}  // namespace onnxopt::fuse
