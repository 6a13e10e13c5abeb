#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::attention {

/// Whether only the opset could keep the attention around `softmax` from being fused.
bool isFusableAttention(const Node& softmax);

void addAttentionFusionRules(RuleSet& rules);

}  // namespace onnxopt::attention
