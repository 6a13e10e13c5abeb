#pragma once

#include "ir/builder/builder.h"
#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Builds what `einsum` computes from Transpose, Unsqueeze, MatMul, Mul and ReduceSum, for any
/// sizes. Null if a rank is unknown, an operand has a label twice, or one of those operators is not
/// to be had, and then nothing has been created.
Value* decomposeEinsum(const Node& einsum, Builder& builder);

/// The rule that turns an Einsum into the MatMul that it is.
void addEinsumRules(RuleSet& rules);

}  // namespace onnxopt::fuse
