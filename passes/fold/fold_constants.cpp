#include "passes/fold/fold_constants.h"

#include <memory>

#include "ir/ops/operands.h"
#include "ir/structure.h"
#include "passes/eval/native.h"
#include "passes/fold/constant_folder.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fold {
namespace {

// Shape(x), Size(x) -> constant
//
// Needs only the dimensions of x, so its data may be missing.
bool foldStaticShape(Node& node, Rewriter& rewriter) {
  const auto dims = staticShapeOf(node.input(0));
  const TensorPtr result = dims ? shapeOrSizeOf(node, *dims) : nullptr;
  if (result == nullptr || !rewriter.affords(result->byteSize(), {&node})) return false;
  replaceByConstant(node.output(), result, rewriter);
  return true;
}

// Identity(c) -> c
//
// Copies nothing, so c may be shared, large or missing.
bool forwardConstant(Node& node, Rewriter& rewriter) {
  Value* constant = node.input(0);
  if (constant->constant() == nullptr) return false;
  if (node.output()->isGraphOutput()) {
    for (const Use& use : node.output()->uses()) {
      const Node& user = use.user();
      if (user.is(Op::Return) && !canBeOutput(*constant, user.graph(), use.index())) return false;
    }
  }
  rewriter.replaceNode(node, {constant});
  return true;
}

}  // namespace

void addFoldingRules(RuleSet& rules) {
  /// It needs no data.
  rules.add({.name = "fold-static-shape",
             .summary = "Shape or Size of a value whose dimensions are all known",
             .roots = {Op::Shape, Op::Size},
             .apply = foldStaticShape,
             .minOpset = 1});
  /// The constant is not copied.
  rules.add({.name = "forward-constant",
             .summary = "Identity of a constant",
             .roots = {Op::Identity},
             .apply = forwardConstant,
             .minOpset = 1});
  rules.add(
      {.name = "fold-node",
       .summary = "A node that depends only on constants becomes its result",
       .roots = {},
       .apply = [folder = std::make_shared<ConstantFolder>(ConstantFolder::Scope::Computation)](
                    Node& node, Rewriter& rewriter) { return folder->fold(node, rewriter); },
       .minOpset = 1});
}

}  // namespace onnxopt::fold
