#include "passes/cleanup/eliminate_dead_code.h"

#include <algorithm>

#include "ir/structure.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::cleanup {
namespace {

bool isUnread(const Value* value) { return value == nullptr || value->isUnused(); }

bool eraseDeadNode(Node& node, Rewriter& rewriter) {
  const auto first =
      std::ranges::find_if(node.outputs(), [](const Value* output) { return output != nullptr; });
  if (first == node.outputs().end() || !isDead(node)) return false;
  rewriter.released(*first);
  return true;
}

void eraseGraphOutput(Graph& graph, size_t index, Rewriter& rewriter) {
  rewriter.released(graph.output(index));
  graph.eraseOutput(index);
}

// An If stops returning what nothing reads, so that its branches can stop computing it.
bool dropUnreadBranchOutputs(Node& node, Rewriter& rewriter) {
  if (node.isUnused() || std::ranges::none_of(node.outputs(), isUnread)) return false;
  for (size_t i = node.outputCount(); i-- > 0;) {
    if (!isUnread(node.output(i))) continue;
    for (Graph* branch : node.subgraphs()) eraseGraphOutput(*branch, i, rewriter);
    node.eraseOutput(i);
  }
  return true;
}

// A Loop stops stacking what nothing reads, and stops carrying what its body does not read either.
bool dropUnreadLoopOutputs(Node& loop, Rewriter& rewriter) {
  Graph& body = *loop.subgraph("body");
  if (loop.isUnused() || body.outputCount() != loop.outputCount() + 1) return false;
  const size_t countBefore = loop.outputCount();
  Values inputs = loop.inputs();
  for (size_t i = countBefore; i-- > 0;) {
    if (!isUnread(loop.output(i))) continue;
    if (i + 2 < inputs.size()) {
      Value* carried = body.inputs()[i + 2];
      // Before opset 11, a Loop has to carry something.
      if (!carried->isUnused() || (inputs.size() == 3 && rewriter.opset() < 11)) continue;
      body.eraseInputs({&carried, 1});
      inputs.erase(inputs.begin() + i + 2);
    }
    eraseGraphOutput(body, i + 1, rewriter);
    loop.eraseOutput(i);
  }
  if (loop.outputCount() == countBefore) return false;
  rewriter.setInputs(loop, inputs);
  return true;
}

// Optional outputs at the end that nothing reads go, where their presence changes nothing else.
// BatchNormalization is not among these operators: its extra outputs mean training. Nor are
// recurrences: see the consumer fault recurrence-without-final-state.
bool dropUnreadOptionalOutputs(Node& node, Rewriter& rewriter) {
  const size_t countBefore = node.outputCount();
  if (node.isUnused()) return false;
  while (node.outputCount() > 1 && isUnread(node.outputs().back()))
    node.eraseOutput(node.outputCount() - 1);
  if (node.outputCount() == countBefore) return false;
  rewriter.changed(node);
  return true;
}

}  // namespace

void addDeadCodeRules(RuleSet& rules) {
  rules.add({.name = "erase-dead-node",
             .summary = "Remove a node whose outputs nothing reads",
             .roots = {},
             .apply = eraseDeadNode,
             .minOpset = 1});
  rules.add({.name = "drop-unread-branch-outputs",
             .summary = "Remove the unread outputs of an If",
             .roots = {op::If},
             .apply = dropUnreadBranchOutputs});
  rules.add({.name = "drop-unread-loop-outputs",
             .summary = "Remove the unread outputs and carried values of a Loop",
             .roots = {op::Loop},
             .apply = dropUnreadLoopOutputs});
  rules.add({.name = "drop-unread-optional-outputs",
             .summary = "Remove unread masks and statistics",
             .roots = {op::Dropout, op::LayerNormalization, op::Unique},
             .apply = dropUnreadOptionalOutputs});
}

size_t eliminateDeadCode(PassContext& context) { return eraseDeadCode(context.model); }

}  // namespace onnxopt::cleanup
