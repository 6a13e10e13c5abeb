#pragma once

#include <memory>
#include <string>

#include "ir/census.h"
#include "ir/model.h"

// Taking a model to another opset, with nodes that one node cannot stand for there.

namespace onnxopt::lower {

/// Why `node`, of a graph in opset `from`, cannot simply be converted, or empty if it can. That
/// ONNX Runtime would have no kernel for it any more counts too.
std::string obstacleTo(int64_t opset, const Node& node, int64_t from);

/// Whether changeOpset is sure to raise the model to `opset`. It needs inferred types.
bool canRaiseOpset(const Model& model, int64_t opset);

/// Replaces a sorted `model` by its conversion, and returns the counts of the operators that were
/// decomposed for it. Throws Error, which names the node, where neither is possible.
OperatorCounts changeOpset(std::unique_ptr<Model>& model, int64_t opset);

}  // namespace onnxopt::lower
