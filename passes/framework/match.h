#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "ir/node.h"

// What rules ask about the nodes around their root. Each answer takes bounded time, and the
// functions that take pointers take null too.

namespace onnxopt {

class Builder;

/// The most readers of a value, or operands of a node, that a rule looks through.
inline constexpr size_t kMostSiblings = 64;

/// The producer of a value that is read once, in the producer's own graph. A rule may absorb such a
/// node: it goes with its reader, and no work moves into a loop.
Node* soleProducer(const Value* value);
Node* soleProducer(const Value* value, Op op);

/// The one reader of `value`, if it is in the graph that defines `value`.
Node* soleReader(const Value* value);
Node* soleReader(const Value* value, Op op);

/// Whether a reader of `value` satisfies `test`, or it has too many readers to tell.
bool mayBeReadBy(const Value* value, absl::FunctionRef<bool(const Node&)> test);

/// Whether `node` is a Concat of one operand, which work-around-faults puts between two nodes.
bool isBarrier(const Node& node);

/// The operand of the barrier that gives `value`, or else `value`.
const Value* behindBarrier(const Value* value);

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

/// A Pad that adds a constant number and crops nothing.
struct ConstantPadding {
  Value* x;
  /// All beginnings, then all ends.
  Ints amounts;
  double fill;
};
std::optional<ConstantPadding> constantPaddingOf(const Node* pad);

/// Sqrt(ReduceMean(Pow(base, exponent)) + epsilon). A number is absent if it is not constant.
struct RootOfMeanPower {
  const Value* base;
  std::optional<double> exponent;
  std::optional<double> epsilon;

  bool isRootMeanSquare() const { return exponent == 2 && epsilon; }
};
std::optional<RootOfMeanPower> rootOfMeanPowerOf(const Value* value);

/// Whether `number` is `exact` as far as `dtype` can tell, give or take the last few bits.
bool isRoundingOf(double number, double exact, DType dtype);

/// Whether both types are numeric, and every value of `from` is also one of `to`.
bool isLossless(DType from, DType to);

/// Whether multiplying by `number` never rounds.
bool isPowerOfTwo(double number);

/// Whether `value` soon reaches a quantizer, a comparison or a conversion to integers, which can
/// turn a change of rounding into a whole step.
bool feedsDiscontinuity(const Value* value);

/// Whether every dimension of `value` is 1.
bool holdsOneElement(const Value* value);

/// Whether a NaN may or may not reach the result of a reduction, by the order in which it compares.
bool dependsOnOrder(const Node& node);

/// Whether `a` may stand in for `b`, which is a result of control flow. That may turn a tensor or a
/// sequence into an optional on the way out.
bool hasSameKindOfType(const Value& a, const Value* b);

/// What a subgraph returns, looking through the Identity that an outer value needs.
Value* returnedBy(const Graph& subgraph, size_t index);

/// Whether a list attribute holds nothing but `expected`.
bool isAbsentOrAll(const Node& node, std::string_view attribute, int64_t expected);

/// The number that fills `value`, whose shape may be dynamic.
std::optional<double> fillOf(const Value* value);

/// Whether `value` is a dense constant whose data is missing. It may be null.
bool isMissingConstant(const Value* value);
/// Whether `node` reads one.
bool readsMissingData(const Node& node);

/// A new constant that takes the place of `old`, and its name if nothing else reads `old`.
Value* successorOf(const Value* old, TensorPtr tensor, Builder& builder);

}  // namespace onnxopt
