#include "passes/lower/replace_nodes.h"

#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/lower/decompositions.h"

namespace onnxopt::lower {
namespace {

/// A replacement may have unwanted nodes in turn, but such chains are short.
constexpr int kMostReplacementRounds = 12;

void substitute(Node& node, const Values& results) {
  for (Value* output : node.outputs()) {
    if (output == nullptr) continue;
    Value* result = results.at(output->index());
    if (result->producer() != nullptr && result->producer()->id() > node.id())
      result->name = output->name;
    output->replaceAllUsesWith(result);
  }
  node.graph().eraseNode(node);
}

}  // namespace

OperatorCounts replaceNodes(Model& model, int64_t targetOpset,
                            const std::function<bool(const Node&)>& isUnwanted,
                            Values (*replacementOf)(Node&, Decomposer&)) {
  OperatorCounts replaced;
  const size_t firstNewNode = model.nodeIdLimit();
  bool hasChanged = anyNode(model.graph(), isUnwanted);
  for (int round = 0; hasChanged && round < kMostReplacementRounds; ++round) {
    inferTypes(model);
    hasChanged = false;
    forEachNode(model.graph(), [&](Node& node) {
      if (node.is(Op::Opaque) || !isUnwanted(node)) return;
      Decomposer builder(node, targetOpset);
      const Values results = replacementOf(node, builder);
      if (!succeeded(results) || results.size() < node.outputCount()) return;
      if (node.id() < firstNewNode) ++replaced[node.opName().type];
      substitute(node, results);
      hasChanged = true;
    });
    sortTopologically(model.graph());
    eraseDeadCode(model);
  }
  return replaced;
}

}  // namespace onnxopt::lower
