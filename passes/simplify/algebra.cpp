#include "passes/simplify/algebra.h"

#include <limits>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

/// The right operand with which `node` gives back its left one.
std::optional<double> neutralElementOf(const Node& node) {
  switch (node.op()) {
    case Op::And:
    case Op::Div:
    case Op::Mul:
      return 1;
    case Op::Equal:
      return node.input(0)->dtype() == DType::Bool ? std::optional(1.0) : std::nullopt;
    case Op::Max:
    case Op::Min:
      if (node.inputCount() != 2) return std::nullopt;
      return (node.is(Op::Max) ? -1 : 1) * std::numeric_limits<double>::infinity();
    case Op::Pow:
      // A runtime may raise integers by way of floats.
      return isFloat(node.input(0)->dtype()) ? std::optional(1.0) : std::nullopt;
    default:
      return 0;
  }
}

/// Whether broadcasting `operand` against `x` leaves the shape of `x`.
bool keepsShapeOf(const Value* x, const Value* operand) {
  return operand->rank() == 0 || (x->shape() != nullptr && broadcastsInto(operand, *x->shape()));
}

// x + 0, x - 0, x * 1, x / 1, Pow(x, 1), Max(x, -inf), And(x, true), Or(x, false) -> x
//
// Exact up to the sign of zero. An operand that enlarges the result must stay, unless it is a
// ConstantOfShape: then Expand does the work of both nodes.
bool dropNeutralOperand(Node& node, Rewriter& rewriter) {
  const std::optional<double> neutral = neutralElementOf(node);
  for (const size_t side : {1, 0}) {
    const bool eitherSide = isCommutative(node.op()) || node.is(Op::Max) || node.is(Op::Min);
    if (!neutral || (side == 0 && !eitherSide)) break;
    Value* x = node.input(1 - side);
    const Value* operand = node.input(side);
    if (fillOf(operand) != neutral) continue;
    if (keepsShapeOf(x, operand)) {
      rewriter.replaceNode(node, {x});
      return true;
    }
    const Node* fill = soleProducer(operand);
    if (fill != nullptr && fill->is(Op::ConstantOfShape) && rewriter.has(Op::Expand) &&
        hasKernel(Op::Expand, x->dtype(), rewriter.opset())) {
      rewriter.replaceNode(node, {rewriter.create(Op::Expand, {x, fill->input(0)})});
      return true;
    }
  }
  return false;
}

// And(x, false) -> false, Or(x, true) -> true
//
// The uniform operand is the result if it has the result's shape. Multiplying by 0 is no such case,
// because of NaN and infinity.
bool keepAbsorbingOperand(Node& node, Rewriter& rewriter) {
  const double absorbing = node.is(Op::Or) ? 1 : 0;
  for (const size_t side : {0, 1}) {
    Value* operand = node.input(side);
    if (fillOf(operand) != absorbing || !keepsShapeOf(operand, node.input(1 - side))) continue;
    rewriter.replaceNode(node, {operand});
    return true;
  }
  return false;
}

// Not(Not(x)), Neg(Neg(x)), BitwiseNot(BitwiseNot(x)) -> x
//
// The lowest integer wraps to itself, twice.
bool dropInvolution(Node& outer, Rewriter& rewriter) {
  const Node* inner = outer.input(0)->producerIf(outer.op());
  if (inner == nullptr) return false;
  rewriter.replaceNode(outer, {inner->input(0)});
  return true;
}

bool rounds(Op op) { return op == Op::Ceil || op == Op::Floor || op == Op::Round; }

// Abs(Abs(x)) -> Abs(x), Floor(Ceil(x)) -> Ceil(x), And(x, x) -> x, Max(x, x) -> x
bool dropIdempotent(Node& node, Rewriter& rewriter) {
  Value* x = node.input(0);
  const Op before = x->producer() != nullptr ? x->producer()->op() : Op::Opaque;
  const bool repeats = isBroadcasting(node.op())
                           ? node.inputCount() == 2 && node.input(1) == x
                           : before == node.op() || (rounds(before) && rounds(node.op()));
  if (!repeats) return false;
  rewriter.replaceNode(node, {x});
  return true;
}

// a + (-b) -> a - b, a - (-b) -> a + b
//
// Exact for floats, and for integers that wrap.
bool absorbNegation(Node& node, Rewriter& rewriter) {
  for (const size_t side : {1, 0}) {
    const Node* negation = soleProducer(node.input(side));
    if (negation == nullptr || !negation->is(Op::Neg) || (side == 0 && node.is(Op::Sub))) continue;
    const Op opposite = node.is(Op::Add) ? Op::Sub : Op::Add;
    if (!rewriter.has(opposite)) return false;
    rewriter.replaceNode(node,
                         {rewriter.create(opposite, {node.input(1 - side), negation->input(0)})});
    return true;
  }
  return false;
}

/// The `y` of Reciprocal(y) or Div(1, y).
Value* invertedBy(const Node* node) {
  if (node == nullptr) return nullptr;
  if (node->is(Op::Reciprocal)) return node->input(0);
  const bool inverts = node->is(Op::Div) && scalarOf(node->input(0)) == 1 &&
                       keepsShapeOf(node->input(1), node->input(0));
  return inverts ? node->input(1) : nullptr;
}

// x * (1 / Sqrt(v)) -> x / Sqrt(v)
//
// The reciprocal of a root can neither overflow nor underflow, so only rounding differs. That of
// another divisor could.
bool divideByRoot(Node& mul, Rewriter& rewriter) {
  for (const size_t side : {1, 0}) {
    Value* divisor = invertedBy(soleProducer(mul.input(side)));
    if (divisor == nullptr || divisor->producerIf(Op::Sqrt) == nullptr) continue;
    if (!rewriter.has(Op::Div) || risksFault("half-rms-norm", mul) ||
        risksFault("norm-of-large-mean", mul)) {
      return false;
    }
    rewriter.replaceNode(mul, {rewriter.create(Op::Div, {mul.input(1 - side), divisor})});
    return true;
  }
  return false;
}

// Where(Not(c), a, b) -> Where(c, b, a)
bool swapNegatedWhere(Node& where, Rewriter& rewriter) {
  const Node* negation = where.input(0)->producerIf(Op::Not);
  if (negation == nullptr) return false;
  rewriter.setInputs(where, {negation->input(0), where.input(2), where.input(1)});
  return true;
}

std::optional<Op> complementOf(Op comparison) {
  switch (comparison) {
    case Op::Greater:
      return Op::LessOrEqual;
    case Op::GreaterOrEqual:
      return Op::Less;
    case Op::Less:
      return Op::GreaterOrEqual;
    case Op::LessOrEqual:
      return Op::Greater;
    default:
      return std::nullopt;
  }
}

// Not(a < b) -> a >= b
//
// Only for integers: with NaN both comparisons are false.
bool complementComparison(Node& negation, Rewriter& rewriter) {
  const Node* comparison = soleProducer(negation.input(0));
  const auto complement = comparison != nullptr ? complementOf(comparison->op()) : std::nullopt;
  if (!complement || !rewriter.has(*complement)) return false;
  const DType dtype = comparison->input(0)->dtype();
  if (!isInteger(dtype) || !hasKernel(*complement, dtype, rewriter.opset())) return false;
  rewriter.replaceNode(negation, {rewriter.create(*complement, comparison->inputs())});
  return true;
}

}  // namespace

void addAlgebraRules(RuleSet& rules) {
  /// Also `x / 1`, `Pow(x, 1)` and `Max(x, -inf)`. Exactly neutral, and the shape stays. A
  /// ConstantOfShape that enlarges `x` becomes Expand.
  rules.add({.name = "drop-neutral-operand",
             .summary = "Remove x + 0, x * 1, And(x, true) and the like",
             .roots = {Op::Add, Op::And, Op::BitwiseOr, Op::BitwiseXor, Op::Div, Op::Equal, Op::Max,
                       Op::Min, Op::Mul, Op::Or, Op::Pow, Op::Sub, Op::Xor},
             .apply = dropNeutralOperand});
  /// That operand has the result's shape.
  rules.add({.name = "keep-absorbing-operand",
             .summary = "Replace And(x, false) and Or(x, true) by the uniform operand",
             .roots = {Op::And, Op::Or},
             .apply = keepAbsorbingOperand});
  /// Also BitwiseNot.
  rules.add({.name = "drop-involution",
             .summary = "Remove a double Not or Neg",
             .roots = {Op::BitwiseNot, Op::Neg, Op::Not},
             .apply = dropInvolution});
  rules.add(
      {.name = "drop-idempotent",
       .summary = "Remove a repeated Abs, Sign or rounding, and And, Or, Min or Max of x and x",
       .roots = {Op::Abs, Op::And, Op::Ceil, Op::Floor, Op::Max, Op::Min, Op::Or, Op::Round,
                 Op::Sign},
       .apply = dropIdempotent});
  /// Nothing else reads the Neg.
  rules.add({.name = "absorb-negation",
             .summary = "Subtract instead of adding a Neg, and the reverse",
             .roots = {Op::Add, Op::Sub},
             .apply = absorbNegation});
  /// Only roots, whose reciprocal cannot overflow.
  rules.add({.name = "divide-by-root",
             .summary = "Divide by a square root instead of multiplying by its reciprocal",
             .roots = {Op::Mul},
             .apply = divideByRoot});
  rules.add({.name = "swap-negated-where",
             .summary = "Swap the sides of Where(Not(c))",
             .roots = {Op::Where},
             .apply = swapNegatedWhere});
  /// int32 and int64, as floats have NaN.
  rules.add({.name = "complement-comparison",
             .summary = "Replace Not of an integer comparison by the opposite comparison",
             .roots = {Op::Not},
             .apply = complementComparison});
}

}  // namespace onnxopt::simplify
