#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::shapes {

void addShapeRules(RuleSet& rules);

}  // namespace onnxopt::shapes
