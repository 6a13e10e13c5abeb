#include "passes/attention/softmax_guards.h"

#include "ir/ops/operands.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::attention {
namespace {

bool isFirstColumnOf(const Value* column, const Value* x) {
  const Node* slice = soleProducer(column, Op::Slice);
  const auto ranges = slice != nullptr && slice->input(0) == x ? rangesOf(*slice) : std::nullopt;
  if (!ranges || ranges->size() != 1) return false;
  const auto [axis, start, end, step] = ranges->front();
  return axis + 1 == x->rank() && start == 0 && end == 1 && step == 1;
}

// Where(IsNaN(p), 0, p) -> Where(IsNaN(p[..., :1]), 0, p)
//
// Softmax divides a row by its sum, so one NaN in it makes all of it NaN.
bool narrowSoftmaxGuard(Node& softmax, Rewriter& rewriter) {
  Value* probabilities = softmax.output();
  const auto axis = axisOf(softmax);
  Node* guard = axis && *axis + 1 == probabilities->rank() ? guardOf(probabilities) : nullptr;
  if (guard == nullptr || dimensionOf(probabilities, -1).upperBound() <= 1 ||
      !rewriter.has(Op::Slice)) {
    return false;
  }
  Node& test = *guard->input(0)->producer();
  if (test.input(0) != probabilities) return false;
  rewriter.setInsertionPoint(test.graph(), &test);
  Value* column = rewriter.slice(probabilities, {0}, {1}, {static_cast<int64_t>(*axis)});
  rewriter.setInput(*guard, 0, rewriter.createLike(test, {column}).output());
  return true;
}

}  // namespace

Node* guardOf(const Value* probabilities) {
  if (probabilities->useCount() != 2) return nullptr;
  for (const Use& use : probabilities->uses()) {
    Node& where = use.user();
    if (!where.is(Op::Where) || use.index() != 2 || &where.graph() != probabilities->graph())
      continue;
    const Node* test = soleProducer(where.input(0), Op::IsNaN);
    if (test != nullptr &&
        (test->input(0) == probabilities || isFirstColumnOf(test->input(0), probabilities)) &&
        fillOf(where.input(1)) == 0 && probabilities->rank() &&
        broadcastsInto(where.input(1), *probabilities->shape())) {
      return &where;
    }
  }
  return nullptr;
}

void addSoftmaxGuardRules(RuleSet& rules) {
  /// The guard is `Where(IsNaN(p), 0, p)`. A row is NaN as a whole or not at all. Any opset.
  rules.add({.name = "narrow-softmax-guard",
             .summary = "Look for NaN in one column of a Softmax, not in all",
             .roots = {Op::Softmax},
             .apply = narrowSoftmaxGuard,
             .late = true,
             // Padding elimination cannot follow a Slice of the keys.
             .waitsFor = Stage::Restructure});
}

}  // namespace onnxopt::attention
