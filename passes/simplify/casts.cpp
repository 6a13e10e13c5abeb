#include "passes/simplify/casts.h"

#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

/// The bits of precision, without the sign.
int digitsOf(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return 1;
    case DType::BFloat16:
      return 8;
    case DType::Float16:
      return 11;
    case DType::Float:
      return 24;
    case DType::Double:
      return 53;
    default:
      return bitWidth(dtype) - (isSignedInteger(dtype) ? 1 : 0);
  }
}

/// Whether every value of `from` is also one of `to`.
bool isLossless(DType from, DType to) {
  if (isFloat(from)) return from == to || (isFloat(to) && bitWidth(to) > bitWidth(from));
  const bool keepsSign = !isSignedInteger(from) || isSignedInteger(to) || isFloat(to);
  return keepsSign && digitsOf(from) <= digitsOf(to);
}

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

bool isLossyCast(const Node* cast) {
  if (cast == nullptr) return false;
  const DType from = cast->input(0)->dtype();
  return !isNumeric(from) || !isLossless(from, cast->output()->dtype());
}

// Cast(Cast(x)) -> Cast(x), where the first loses nothing that the second would keep
bool mergeCasts(Node& outer, Rewriter& rewriter) {
  const Node* inner = outer.input(0)->producerIf(op::Cast);
  if (inner == nullptr ||
      !isDetour(inner->input(0)->dtype(), inner->output()->dtype(), outer.output()->dtype())) {
    return false;
  }
  // ONNX Runtime 1.24 skips any Cast that stands right before one to bool.
  if (outer.output()->dtype() == DType::Bool && isLossyCast(inner->input(0)->producerIf(op::Cast)))
    return false;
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
