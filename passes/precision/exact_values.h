#pragma once

#include "passes/precision/holds.h"

namespace onnxopt::precision {

/// A constant that is worth storing in fewer bits, whatever reads it.
bool isLargeWeight(const Value* value);

/// Whether `node` is a layer with a constant matrix or filter.
bool isWeightedLayer(const Node& node);

/// Whether `node` divides by statistics of its operand.
bool isNormalization(const Node& node);

/// Whether `use` is a size, scale or rate rather than data, and stays float whatever its node does.
bool isFloatParameter(const Use& use);

/// Holds the quantized parts of a model, and what computes values whose every digit counts: angles,
/// and numbers that become sizes, indices or quantization steps.
void holdExactValues(const Model& model, Holds& holds);

}  // namespace onnxopt::precision
