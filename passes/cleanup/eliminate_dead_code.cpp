#include "passes/cleanup/eliminate_dead_code.h"

#include <algorithm>
#include <vector>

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

void eraseGraphOutputs(Graph& graph, const std::vector<bool>& marked, Rewriter& rewriter) {
  for (size_t i = 0; i < marked.size(); ++i) {
    if (marked[i]) rewriter.released(graph.output(i));
  }
  graph.eraseOutputs(marked);
}

std::vector<bool> unreadOutputsOf(const Node& node) {
  std::vector<bool> unread(node.outputCount());
  for (size_t i = 0; i < unread.size(); ++i) unread[i] = isUnread(node.output(i));
  return unread;
}

// An If stops returning what nothing reads, so that its branches can stop computing it.
bool dropUnreadBranchOutputs(Node& node, Rewriter& rewriter) {
  if (node.isUnused() || std::ranges::none_of(node.outputs(), isUnread)) return false;
  const std::vector<bool> unread = unreadOutputsOf(node);
  for (Graph* branch : node.subgraphs()) eraseGraphOutputs(*branch, unread, rewriter);
  node.eraseOutputs(unread);
  return true;
}

// A Loop stops stacking what nothing reads, and stops carrying what its body does not read either.
bool dropUnreadLoopOutputs(Node& loop, Rewriter& rewriter) {
  Graph& body = *loop.subgraph("body");
  if (loop.isUnused() || body.outputCount() != loop.outputCount() + 1 ||
      loop.inputCount() > loop.outputCount() + 2)
    return false;
  std::vector<bool> going = unreadOutputsOf(loop);
  Values inputs{loop.input(0), loop.input(1)};
  Values dropped;
  for (size_t i = 2; i < loop.inputCount(); ++i) {
    // Before opset 11, a Loop has to carry something.
    const bool isRequired =
        rewriter.opset() < 11 && inputs.size() == 2 && i + 1 == loop.inputCount();
    if (going[i - 2] && body.inputs()[i]->isUnused() && !isRequired) {
      dropped.push_back(body.inputs()[i]);
    } else {
      going[i - 2] = false;
      inputs.push_back(loop.input(i));
    }
  }
  if (std::ranges::count(going, true) == 0) return false;
  body.eraseInputs(dropped);
  loop.eraseOutputs(going);
  // The body returns its condition first.
  going.insert(going.begin(), false);
  eraseGraphOutputs(body, going, rewriter);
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
  /// Custom operators too. A node without outputs stays.
  rules.add({.name = "erase-dead-node",
             .summary = "Remove a node whose outputs nothing reads",
             .roots = {},
             .apply = eraseDeadNode,
             .minOpset = 1});
  rules.add({.name = "drop-unread-branch-outputs",
             .summary = "Remove the unread outputs of an If",
             .roots = {Op::If},
             .apply = dropUnreadBranchOutputs});
  /// Before opset 11 it keeps one carried value.
  rules.add({.name = "drop-unread-loop-outputs",
             .summary = "Remove the unread outputs and carried values of a Loop",
             .roots = {Op::Loop},
             .apply = dropUnreadLoopOutputs});
  rules.add({.name = "drop-unread-optional-outputs",
             .summary = "Remove unread masks and statistics",
             .roots = {Op::Dropout, Op::LayerNormalization, Op::Unique},
             .apply = dropUnreadOptionalOutputs});
}

size_t eliminateDeadCode(PassContext& context) { return eraseDeadCode(context.model); }

}  // namespace onnxopt::cleanup
