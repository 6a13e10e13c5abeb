#pragma once

#include "ir/model.h"

// ONNX Runtime fuses a dequantized weight into its MatMul, and looks for the operands only among
// the initializers of that very graph. With a weight or a scale further out it refuses the model,
// and a zero point it silently takes to be absent. So subgraphs must not share these constants.

namespace onnxopt {

/// Whether `use` is the second factor of a product whose first the runtime does not see quantized.
/// If a dequantized weight lands there, the runtime rounds the first factor to 8 bits too.
bool isFloatProductBy(const Use& use);

/// Whether `node` is a DequantizeLinear of a constant, in a subgraph.
bool dequantizesInnerWeight(const Node& node);

/// Whether `node` dequantizes a constant, and only a Transpose keeps it from that fusion with a
/// product of float activations.
bool isTransposedForFloatProduct(const Node& node);

/// Gives a DequantizeLinear in a subgraph a copy of each operand that would be saved in an outer
/// graph.
void localizeDequantizedConstants(Model& model);

}  // namespace onnxopt
