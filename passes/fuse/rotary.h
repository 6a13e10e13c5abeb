#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules for decomposed rotary position embeddings.
void addRotaryRules(RuleSet& rules);

}  // namespace onnxopt::fuse
