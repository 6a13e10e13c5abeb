#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::conv {

/// Rules that only lead a runtime to faster kernels, or to fewer passes over a picture.
void addKernelChoiceRules(RuleSet& rules);

}  // namespace onnxopt::conv
