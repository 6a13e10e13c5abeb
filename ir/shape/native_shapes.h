#pragma once

#include "ir/node.h"

namespace onnxopt {

/// One type per output. A dimension that nothing determines is left unknown.
using OutputTypes = absl::InlinedVector<Type, 1>;

/// Infers the common operators from opset 7 on, keeping symbolic dimensions that libonnx would
/// lose. Returns false, with `outputs` untouched, for an operator that it does not cover.
bool inferNatively(const Node& node, OutputTypes& outputs);

/// The shape that broadcasting the two gives.
Dims broadcastShapes(const Dims& a, const Dims& b);

/// Whether an operand of a Concat is never empty along `axis`. ONNX Runtime skips one that is, such
/// as a decoder's first cache, whatever its other dimensions are.
bool alwaysAppends(const Value& part, size_t axis);

std::optional<Dims> shapeOfMatMul(std::optional<Dims> a, std::optional<Dims> b);
Dims shapeOfGemm(const Node& gemm);

}  // namespace onnxopt
