#pragma once

#include "passes/rule.h"

namespace onnxopt {

/// The rules of prepack.
void addPrepackRules(RuleSet& rules);

}  // namespace onnxopt
