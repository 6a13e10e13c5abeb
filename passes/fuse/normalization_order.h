#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that put the steps of a normalization into the order of its definition.
void addNormalizationOrderRules(RuleSet& rules);

}  // namespace onnxopt::fuse
