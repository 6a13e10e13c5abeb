#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that merge a Pad into the operator that reads it.
void addWindowPaddingRules(RuleSet& rules);

}  // namespace onnxopt::fuse
