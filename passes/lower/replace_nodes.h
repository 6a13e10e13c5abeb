#pragma once

#include <functional>

#include "ir/census.h"
#include "passes/lower/decomposer.h"

namespace onnxopt::lower {

/// Puts what `replacementOf` gives in the place of each node that `isUnwanted`, and goes on with
/// the new nodes. Those for which it gives nothing stay. The model must be sorted, and is
/// afterwards. Returns how many of the nodes that the model had were replaced.
OperatorCounts replaceNodes(Model& model, int64_t targetOpset,
                            const std::function<bool(const Node&)>& isUnwanted,
                            Values (*replacementOf)(Node&, Decomposer&));

}  // namespace onnxopt::lower
