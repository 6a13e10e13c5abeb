#pragma once

#include <optional>

#include "ir/node.h"

// Small matchers that the fusing rules share. Those that take pointers take null too.

namespace onnxopt {

class Builder;

/// The producer of a value that is read once, in the producer's own graph. A rule may absorb such a
/// node: it goes with its reader, and no work moves into a loop.
Node* soleProducer(const Value* value);
Node* soleProducer(const Value* value, Op op);

/// The one reader of `value`, if it is in the graph that defines `value`.
Node* soleReader(const Value* value);
Node* soleReader(const Value* value, Op op);

/// The operand of a binary node that is not `known`.
Value* otherOperand(const Node& binary, const Value* known);

/// A binary operator applied to `x` and one constant number, which leaves the shape of `x` alone.
struct ScalarOperation {
  Value* x;
  double number;
};
/// The number is on the right, or on either side of Add, Mul, Min and Max.
std::optional<ScalarOperation> scalarOperationOf(const Node* node, Op op);

/// `x`, if `node` is Pow(x, 2) or Mul(x, x).
Value* squaredBy(const Node* node);

/// A tree of Mul, and of Div by numbers, in whichever order.
struct Product {
  double coefficient = 1;
  Values factors = {};
};
Product productOf(const Node& root);

/// Whether `number` is `exact` as far as `dtype` can tell, give or take the last few bits.
bool isRoundingOf(double number, double exact, DType dtype);

/// Whether multiplying by `number` never rounds.
bool isPowerOfTwo(double number);

/// Whether `value` soon reaches a quantizer, a comparison or a conversion to integers, which can
/// turn a change of rounding into a whole step.
bool feedsDiscontinuity(const Value* value);

/// Whether `node` reads a DequantizeLinear, and so may belong to a group that a runtime replaces
/// with an integer kernel.
bool isQuantized(const Node& node);

/// Whether `node` is among the last steps of a Gelu or a normalization that is spelled out.
/// Runtimes replace these with one kernel, as long as no step is missing.
bool completesRuntimeFusion(const Node& node);

/// Whether the data of a constant that `node` reads is missing.
bool readsMissingData(const Node& node);

/// A new constant that takes the place of `old`, and its name if nothing else reads `old`.
Value* successorOf(const Value* old, TensorPtr tensor, Builder& builder);

}  // namespace onnxopt
