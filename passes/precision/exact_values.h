#pragma once

#include "passes/precision/float_nodes.h"

namespace onnxopt::precision {

/// A constant that is worth storing in fewer bits, whatever reads it.
bool isWorthRounding(const Value* value);

/// Whether `node` is a layer with a constant matrix or filter.
bool isWeightedLayer(const Node& node);

/// Whether `node` divides by statistics of its operand.
bool isNormalization(const Node& node);

/// Whether `use` is a size, scale or rate rather than data, and stays float whatever its node does.
bool isFloatParameter(const Use& use);

/// Keeps the quantized parts of a model, and what computes values whose every digit counts: angles,
/// coordinates, what a logarithm reads, and numbers that become sizes, indices or quantized values.
void keepExactValues(const Model& model, FloatNodes& kept);

}  // namespace onnxopt::precision
