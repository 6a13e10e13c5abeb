#pragma once

#include "passes/rule.h"

namespace onnxopt {

void addShapeRules(RuleSet& rules);

}  // namespace onnxopt
