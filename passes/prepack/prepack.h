#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::prepack {

/// The rules of prepack.
void addPrepackRules(RuleSet& rules);

}  // namespace onnxopt::prepack
