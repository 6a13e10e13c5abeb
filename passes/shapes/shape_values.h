#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

/// Rules that compute small integer tensors with known contents in fewer nodes.
void addShapeValueRules(RuleSet& rules);

}  // namespace onnxopt
