#include "passes/simplify/casts.h"

#include "passes/framework/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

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
  const Node* inner = outer.input(0)->producerIf(op::Cast);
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
  if (dtype == DType::Undefined) return false;
  Attributes attributes = castLike.attributes();
  attributes.push_back({"to", static_cast<int64_t>(dtype)});
  rewriter.replaceNode(castLike,
                       {rewriter.create(op::Cast, {castLike.input(0)}, std::move(attributes))});
  return true;
}

}  // namespace

void addCastRules(RuleSet& rules) {
  rules.add({.name = "merge-casts",
             .summary = "Skip a Cast that loses nothing in front of another",
             .roots = {op::Cast},
             .apply = mergeCasts});
  rules.add({.name = "replace-cast-like",
             .summary = "Use Cast for a CastLike whose type is known",
             .roots = {op::CastLike},
             .apply = replaceCastLike});
}

}  // namespace onnxopt::simplify
