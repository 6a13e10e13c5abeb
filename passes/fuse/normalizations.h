#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that recognize decomposed normalizations and norms.
void addNormalizationRules(RuleSet& rules);

}  // namespace onnxopt::fuse
