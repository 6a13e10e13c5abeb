#include "passes/cleanup/prune_branches.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/shape/failures.h"
#include "ir/structure.h"
#include "passes/cleanup/loops.h"
#include "passes/cleanup/value_ranges.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"
#include "passes/shapes/input_dimensions.h"

namespace onnxopt::cleanup {
namespace {

// If(true) { A } else { B } -> A
bool inlineTakenBranch(Node& node, Rewriter& rewriter) {
  const std::optional<int64_t> condition = intOf(node.input(0));
  if (!condition || node.isUnused()) return false;
  Graph& taken = *node.subgraph(*condition != 0 ? "then_branch" : "else_branch");
  const Graph& other = *node.subgraph(*condition != 0 ? "else_branch" : "then_branch");
  if (!taken.inputs().empty() || anyNode(other, &Node::isPinned)) return false;
  for (size_t i = 0; i < node.outputCount(); ++i) {
    if (!hasSameKindOfType(*taken.output(i), node.output(i))) return false;
  }
  for (Node& inner : taken.nodes()) {
    node.graph().moveNode(inner, &node);
    rewriter.changed(inner);
  }
  rewriter.replaceNode(node, taken.returnNode().inputs());
  return true;
}

// If(c) { A that cannot run } else { B } -> If(false) { A } else { B }
//
// No input that the model accepts takes such a branch. It must not stay either: once its shapes are
// plain to see, a runtime refuses to load the model.
bool avoidFailingBranch(Node& node, Rewriter& rewriter) {
  const auto fails = [&](std::string_view branch) {
    return std::ranges::any_of(node.subgraph(branch)->nodes(), mustFail);
  };
  if (intOf(node.input(0))) return false;
  const bool elseFails = fails("else_branch");
  if (elseFails == fails("then_branch")) return false;
  rewriter.setInput(node, 0, rewriter.scalar(DType::Bool, elseFails ? 1 : 0));
  return true;
}

// An output that both branches take from the same outer value is that value.
bool forwardCommonOutputs(Node& node, Rewriter& rewriter) {
  bool forwarded = false;
  for (size_t i = 0; i < node.outputCount(); ++i) {
    Value* value = returnedBy(*node.subgraph("then_branch"), i);
    Value* output = node.output(i);
    if (output == nullptr || output->isUnused() ||
        value != returnedBy(*node.subgraph("else_branch"), i) ||
        !hasSameKindOfType(*value, output)) {
      continue;
    }
    rewriter.replace(output, value);
    forwarded = true;
  }
  return forwarded;
}

// If(Not(c)) { A } else { B } -> If(c) { B } else { A }
bool swapNegatedBranches(Node& node, Rewriter& rewriter) {
  const Node* negation = node.input(0)->producerIf(Op::Not);
  if (negation == nullptr) return false;
  Graph* yes = node.subgraph("then_branch");
  rewriter.setAttribute(node, "then_branch", node.subgraph("else_branch"));
  rewriter.setAttribute(node, "else_branch", yes);
  rewriter.setInput(node, 0, negation->input(0));
  return true;
}

/// The target with which Expand takes `value` to `shape`: 1 wherever it is there already.
Dims expansionOf(const Value* value, Dims shape) {
  for (int64_t fromEnd = 1; fromEnd <= std::ssize(shape); ++fromEnd) {
    Dim& dim = shape[shape.size() - fromEnd];
    if (dim == dimensionOf(value, -fromEnd)) dim = 1;
  }
  return shape;
}

// Where(true, x, y) -> x
//
// The condition and y still broadcast the result. If they enlarge it, x is expanded instead.
// Reading a dynamic shape for that takes nodes, which pays only if the computation of y goes.
class WherePruner {
 public:
  bool operator()(Node& where, Rewriter& rewriter) {
    const std::optional<double> truth =
        where.input(1) == where.input(2) ? 1 : fillOf(where.input(0));
    if (!truth) return false;
    Value* kept = where.input(*truth != 0 ? 1 : 2);
    const Value* dropped = where.input(*truth != 0 ? 2 : 1);
    const auto leavesShape = [&](const Value* other) {
      return other == kept || other->rank() == 0 ||
             (kept->shape() != nullptr && broadcastsInto(other, *kept->shape()));
    };
    if (leavesShape(where.input(0)) && leavesShape(dropped)) {
      rewriter.replaceNode(where, {kept});
      return true;
    }
    if (where.output()->shape() == nullptr || !rewriter.has(Op::Expand) ||
        !hasKernel(Op::Expand, kept->dtype(), rewriter.opset())) {
      return false;
    }
    const Dims target = expansionOf(kept, *where.output()->shape());
    if (!constantsOf(target) && (dropped->producer() == nullptr || !dropped->hasOneUse()))
      return false;
    if (!inputs_) inputs_.emplace(rewriter.model());
    if (!inputs_->covers(target)) return false;
    rewriter.replaceNode(where,
                         {rewriter.create(Op::Expand, {kept, inputs_->build(rewriter, target)})});
    return true;
  }

 private:
  std::optional<InputDimensions> inputs_;
};

}  // namespace

void addPruningRules(RuleSet& rules) {
  /// The condition is a constant, or follows from shapes.
  rules.add({.name = "inline-taken-branch",
             .summary = "Replace an If whose condition is known by one branch",
             .roots = {Op::If},
             .apply = inlineTakenBranch});
  /// Left in, such a branch could stop a runtime from loading the result, as one that is malformed
  /// in another way still may.
  rules.add({.name = "avoid-failing-branch",
             .summary = "Never take a branch whose shapes cannot fit",
             .roots = {Op::If},
             .apply = avoidFailingBranch});
  rules.add({.name = "forward-common-outputs",
             .summary = "Bypass an If where both branches return the same value",
             .roots = {Op::If},
             .apply = forwardCommonOutputs});
  rules.add({.name = "swap-negated-branches",
             .summary = "Swap the branches of If(Not(c))",
             .roots = {Op::If},
             .apply = swapNegatedBranches});
  /// That side is expanded if the condition or the other side enlarged the result.
  rules.add({.name = "prune-where",
             .summary = "Replace a Where whose condition is uniform by one side",
             .roots = {Op::Where},
             .apply = WherePruner()});
  addLoopRules(rules);
  addValueRangeRules(rules);
}

}  // namespace onnxopt::cleanup
