#include "passes/simplify/casts.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"
#include "passes/simplify/cast_round_trips.h"

namespace onnxopt::simplify {
namespace {

/// Whether going from `from` to `to` gives the same with and without a stop at `via`.
bool isDetour(DType from, DType via, DType to) {
  if (!isNumeric(from) || !isNumeric(via) || !isNumeric(to)) return false;
  if (isInteger(from) && isFloat(via)) {
    // No integer rounds to 0. An integer that is out of range wraps, but a float does not.
    if (to == DType::Bool) return true;
    if (isInteger(to) && !isLossless(from, to)) return false;
  }
  const bool keepsLowBits =
      isInteger(from) && isInteger(via) && isInteger(to) && bitWidth(to) <= bitWidth(via);
  return keepsLowBits || isLossless(from, via);
}

// Cast(Cast(x)) -> Cast(x), where the first loses nothing that the second would keep
bool mergeCasts(Node& outer, Rewriter& rewriter) {
  const Node* inner = outer.input(0)->producerIf(Op::Cast);
  if (inner == nullptr ||
      !isDetour(inner->input(0)->dtype(), inner->output()->dtype(), outer.output()->dtype())) {
    return false;
  }
  if (risksFault("cast-before-bool", outer)) return false;
  rewriter.setInput(outer, 0, inner->input(0));
  return true;
}

// CastLike(x, y: T) -> Cast<to = T>(x)
//
// That is its definition, and their other attributes are the same.
bool replaceCastLike(Node& castLike, Rewriter& rewriter) {
  const DType dtype = castLike.input(1)->dtype();
  if (dtype == DType::Undefined || !rewriter.has(Op::Cast)) return false;
  Attributes attributes = castLike.attributes();
  attributes.push_back({"to", static_cast<int64_t>(dtype)});
  rewriter.replaceNode(castLike,
                       {rewriter.create(Op::Cast, {castLike.input(0)}, std::move(attributes))});
  return true;
}

/// Nodes that only move the elements of their first operand, each read by the next alone, listed
/// from the one that gives `value` upwards.
std::vector<const Node*> movesLeadingTo(const Value* value) {
  constexpr size_t kMostMoves = 4;
  std::vector<const Node*> moves;
  while (moves.size() < kMostMoves) {
    const Node* node = soleProducer(value);
    if (node == nullptr || !(isReshaping(node->op()) || node->is(Op::Gather) ||
                             node->is(Op::Slice) || node->is(Op::Transpose))) {
      break;
    }
    moves.push_back(node);
    value = node->input(0);
  }
  return moves;
}

Value* repeat(std::span<const Node* const> moves, Value* x, Builder& builder) {
  for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
    Values inputs = (*move)->inputs();
    inputs[0] = x;
    x = builder.createLike(**move, inputs).output();
  }
  return x;
}

// QuantizeLinear(DequantizeLinear(q)) -> q, on the same grid
//
// In float, (q - zero) * scale / scale rounds back to an integer of up to 16 bits. Moves between
// the two are a quantized group, which stays unless `q` is a weight that can be stored moved.
bool dropRequantization(Node& quantize, Rewriter& rewriter) {
  const std::vector<const Node*> moves = movesLeadingTo(quantize.input(0));
  const Value* real = moves.empty() ? quantize.input(0) : moves.back()->input(0);
  const Node* dequantize = real->producerIf(Op::DequantizeLinear);
  if (dequantize == nullptr || !haveSameGrid(*dequantize, quantize)) return false;
  Value* q = dequantize->input(0);
  const double scale = std::abs(*scalarOf(quantize.input(1)));
  const bool isExact =
      isInteger(q->dtype()) && bitWidth(q->dtype()) <= 16 && real->dtype() == DType::Float &&
      quantize.input(1)->dtype() == DType::Float && quantize.intAttribute("precision", 0) == 0 &&
      scale > 0x1p-100 && scale < 0x1p100;
  if (!isExact || q->dtype() != quantize.output()->dtype() ||
      (!moves.empty() && !q->isConstant())) {
    return false;
  }
  rewriter.replaceNode(quantize, {repeat(moves, q, rewriter)});
  return true;
}

}  // namespace

void addCastRules(RuleSet& rules) {
  /// The first loses nothing that the second would keep.
  rules.add({.name = "merge-casts",
             .summary = "Skip a Cast that loses nothing in front of another",
             .roots = {Op::Cast},
             .apply = mergeCasts});
  rules.add({.name = "replace-cast-like",
             .summary = "Use Cast for a CastLike whose type is known",
             .roots = {Op::CastLike},
             .apply = replaceCastLike});
  addCastRoundTripRules(rules);
  /// One constant scale and zero point for both, float, and integers of up to 16 bits. On a weight,
  /// also with moves between.
  rules.add({.name = "drop-requantization",
             .summary = "Remove a QuantizeLinear onto the grid that its input came from",
             .roots = {Op::QuantizeLinear},
             .apply = dropRequantization});
}

}  // namespace onnxopt::simplify
