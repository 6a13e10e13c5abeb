#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::fuse {

void addFuseRules(RuleSet& rules);

}  // namespace onnxopt::fuse
