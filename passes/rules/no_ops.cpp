#include "passes/rules/no_ops.h"

#include "ir/shape/operands.h"
#include "ir/structure.h"
#include "passes/rewriter.h"

namespace onnxopt {
namespace {

// Identity(x) -> x
//
// A graph output that could not be saved without the Identity goes on reading it.
bool dropIdentity(Node& identity, Rewriter& rewriter) {
  Value* x = identity.input(0);
  if (!identity.output()->isGraphOutput()) {
    rewriter.replaceNode(identity, {x});
    return true;
  }
  std::vector<const Use*> movable;
  for (const Use& use : identity.output()->uses()) {
    if (!use.user().is(op::Return) || canBeOutput(*x, use.user().graph(), use.index())) {
      movable.push_back(&use);
    }
  }
  for (const Use* use : movable) rewriter.setInput(use->user(), use->index(), x);
  return !movable.empty();
}

// Dropout(x) -> x, outside training
//
// What the mask then holds differs between opsets and runtimes, so it must be unread.
bool dropDropout(Node& dropout, Rewriter& rewriter) {
  const Value* mask = dropout.output(1);
  if (!isDeterministic(dropout) || (mask != nullptr && !mask->isUnused())) return false;
  rewriter.replaceNode(dropout, {dropout.input(0)});
  return true;
}

// Cast<to = T>(x: T) -> x
//
// The 8-bit floats are left alone, because a saturating Cast changes their infinities.
bool dropCast(Node& cast, Rewriter& rewriter) {
  const DType dtype = cast.input(0)->dtype();
  const bool plain =
      isFloat(dtype) || isInteger(dtype) || dtype == DType::Bool || dtype == DType::String;
  if (!plain || cast.output()->dtype() != dtype) return false;
  rewriter.replaceNode(cast, {cast.input(0)});
  return true;
}

}  // namespace

void addNoOpRules(RuleSet& rules) {
  rules.add({.name = "drop-identity",
             .summary = "Remove Identity",
             .roots = {op::Identity},
             .apply = dropIdentity,
             .minOpset = 1});
  rules.add({.name = "drop-dropout",
             .summary = "Remove Dropout outside training",
             .roots = {op::Dropout},
             .apply = dropDropout,
             .minOpset = 1});
  rules.add({.name = "drop-cast",
             .summary = "Remove a Cast to the type that its input has",
             .roots = {op::Cast},
             .apply = dropCast,
             .minOpset = 6});
}

}  // namespace onnxopt
