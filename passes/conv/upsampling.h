#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::conv {

/// Rules that convolve a picture before it is enlarged, and not after.
void addUpsamplingRules(RuleSet& rules);

}  // namespace onnxopt::conv
