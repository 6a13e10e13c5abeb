// Exporters follow the Softmax of attention with Where(IsNaN(p), 0, p), so that a query that sees
// no key gives zeros. That is two more passes over the largest tensor of the layer.

#include "passes/attention/softmax_guards.h"

#include "passes/attention/sizes.h"
#include "passes/attention/spelled_out.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::attention {
namespace {

/// In half precision a score may well overflow, and the guard then hides that too.
std::optional<SpelledOut> guardedAttentionAround(const Node& softmax) {
  if (softmax.output()->useCount() != 2) return std::nullopt;
  std::optional<SpelledOut> attention = attentionAround(softmax);
  const bool isGuarded =
      attention && attention->guard != nullptr && attention->query->dtype() == DType::Float;
  return isGuarded ? attention : std::nullopt;
}

// Where(IsNaN(p), 0, p) -> p, where each query sees a key.
//
// A row of scores with a finite maximum gives no NaN.
bool dropSoftmaxGuard(Node& softmax, Rewriter& rewriter) {
  const auto attention = guardedAttentionAround(softmax);
  if (!attention || mayHideRow(attention->masks, DType::Float)) return false;
  rewriter.replaceNode(*attention->guard, {softmax.output()});
  return true;
}

// Where(IsNaN(p), 0, p) @ v -> Where(ReduceMax(mask) > -inf, p @ v, 0)
//
// The rows of NaN are those that the mask hides whole, and each spoils only its own row of the
// result. Layers that share their mask share the test.
bool sinkSoftmaxGuard(Node& softmax, Rewriter& rewriter) {
  const auto attention = guardedAttentionAround(softmax);
  if (!attention || attention->masks.size() != 1 || attention->masks[0].fill ||
      attention->masks[0].regrouping ||
      !hasAll(rewriter, {op::Greater, op::ReduceMax, op::Where})) {
    return false;
  }
  rewriter.replaceNode(*attention->guard, {softmax.output()});
  Node& last = *attention->result->producer();
  rewriter.setInsertionPoint(last.graph(), &last);
  Value* unguarded = rewriter.createLike(last, last.inputs()).output();
  rewriter.replaceNode(last, {zeroHiddenRows(rewriter, unguarded, attention->masks[0].value)});
  return true;
}

}  // namespace

void addSoftmaxGuardRules(RuleSet& rules) {
  rules.add({.name = "drop-softmax-guard",
             .summary = "Remove IsNaN and Where after a Softmax whose rows cannot be fully masked",
             .roots = {op::Softmax},
             .apply = dropSoftmaxGuard,
             .late = true});
  rules.add({.name = "sink-softmax-guard",
             .summary = "Zero the fully masked rows in attention's result, not in its weights",
             .roots = {op::Softmax},
             .apply = sinkSoftmaxGuard,
             .late = true});
}

}  // namespace onnxopt::attention
