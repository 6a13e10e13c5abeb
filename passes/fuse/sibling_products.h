#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that merge matrix products of one input.
void addSiblingProductRules(RuleSet& rules);

}  // namespace onnxopt::fuse
