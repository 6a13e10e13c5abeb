#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::attention {

/// Whether `node` ends a rotary embedding that only the opset could keep from being fused.
bool isFusableRotation(const Node& node);

void addRotaryFusionRules(RuleSet& rules);

}  // namespace onnxopt::attention
