#pragma once

#include "passes/framework/rule.h"

namespace onnxopt {

void addShapeRules(RuleSet& rules);

}  // namespace onnxopt
