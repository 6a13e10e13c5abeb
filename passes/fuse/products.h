#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that choose between Gemm and MatMul, and remove the layout changes around them.
void addProductRules(RuleSet& rules);

}  // namespace onnxopt::fuse
