#pragma once

#include "passes/framework/rule.h"

namespace onnxopt::simplify {

/// Tensors in place of sequences and optionals whose structure is known.
void addSequenceRules(RuleSet& rules);

}  // namespace onnxopt::simplify
