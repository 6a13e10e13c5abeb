#pragma once

#include <vector>

#include "passes/precision/half_weights.h"
#include "passes/precision/masks.h"

namespace onnxopt::precision {

/// Holds the nodes whose values, judged by their operators and constants, could overflow or vanish
/// in float16. Other activations are taken to fit. Returns the weights that stay in float because
/// they are missing or not finite.
std::vector<const Value*> holdWideValues(const Model& model, const Masks& masks,
                                         HalfWeights& weights, Holds& holds);

}  // namespace onnxopt::precision
