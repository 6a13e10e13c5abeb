#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::shapes {

/// Rules that compute small integer tensors with known contents in fewer nodes.
void addShapeValueRules(RuleSet& rules);

}  // namespace onnxopt::shapes
