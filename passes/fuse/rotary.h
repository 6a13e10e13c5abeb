#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules for rotary position embeddings that are spelled out.
void addRotaryRules(RuleSet& rules);

}  // namespace onnxopt::fuse
