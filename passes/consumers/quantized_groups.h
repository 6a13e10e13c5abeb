#pragma once

#include "ir/node.h"

// Runtimes turn DequantizeLinear, an operator and QuantizeLinear into one integer kernel, and keep
// a layer's dequantized weight in its few bits. Both take the nodes to be as a quantizer left them.

namespace onnxopt {

// QuantizeLinear and DequantizeLinear of either domain, pinned or not, as a runtime sees them.
bool isQuantizeLinear(const Node& node);
bool isDequantizeLinear(const Node& node);

/// Whether two such nodes have the same constant scale and zero point, for the whole tensor.
bool haveSameGrid(const Node& a, const Node& b);

/// Whether `value` is the result of a DequantizeLinear. It may be null.
bool isDequantized(const Value* value);

/// Whether `node` reads a DequantizeLinear, and either is a layer or feeds a QuantizeLinear.
bool isInQuantizedGroup(const Node& node);

/// Whether a runtime needs `node` to see that a weight is quantized, so that it must not be folded.
bool marksQuantization(const Node& node);

}  // namespace onnxopt
