#pragma once

#include "passes/rule.h"

namespace onnxopt {

/// Rules that move constant factors and offsets into weights.
void addScalingRules(RuleSet& rules);

}  // namespace onnxopt
