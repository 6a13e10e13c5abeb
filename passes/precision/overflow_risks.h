#pragma once

#include <vector>

#include "passes/precision/float_nodes.h"
#include "passes/precision/half_weights.h"

namespace onnxopt::precision {

/// Keeps the nodes whose values, judged by their operators and constants, could overflow or vanish
/// in float16. Other activations are taken to fit. Returns the weights that stay in float because
/// they are missing or not finite.
std::vector<const Value*> keepOverflowRisks(const Model& model, HalfWeights& weights,
                                            FloatNodes& kept);

}  // namespace onnxopt::precision
