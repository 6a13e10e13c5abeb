#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::shapes {

/// Rules that replace a computed shape, which an operator reads, by a constant.
void addShapeOperandRules(RuleSet& rules);

}  // namespace onnxopt::shapes
