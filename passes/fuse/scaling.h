#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that move constant factors and offsets into weights.
void addScalingRules(RuleSet& rules);

}  // namespace onnxopt::fuse
