#pragma once

#include "passes/lower/decomposer.h"

namespace onnxopt::lower {

/// Computes `node` without the feature that the builder's target opset lacks or reads differently,
/// mostly with the same operator. Its results are those of a Decomposition.
Values portableForm(Node& node, Decomposer& builder);

/// Whether portableForm takes a node of `op` to a newer opset.
bool hasFormForNewerOpset(Op op);

}  // namespace onnxopt::lower
