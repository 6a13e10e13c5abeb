#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that recognize normalizations and norms that are spelled out.
void addNormalizationRules(RuleSet& rules);

}  // namespace onnxopt::fuse
