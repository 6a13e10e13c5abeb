#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

/// Rules for rotary position embeddings that are spelled out.
void addRotaryRules(RuleSet& rules);

}  // namespace onnxopt
