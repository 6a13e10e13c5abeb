#include "passes/early_exit/implication_tree.h"

#include <utility>

namespace onnxopt::early_exit {

ConditionId ImplicationTree::add(ConditionId cause) {
  const ConditionId id = size();
  const ConditionId near = entries_[cause].jump;
  const ConditionId far = entries_[near].jump;
  const bool equalJumps = depthOf(cause) - depthOf(near) == depthOf(near) - depthOf(far);
  entries_.push_back({.cause = cause,
                      .jump = equalJumps ? far : cause,
                      .family = cause == kNever ? id : familyOf(cause),
                      .depth = depthOf(cause) + 1});
  return id;
}

ConditionId ImplicationTree::commonAncestor(ConditionId a, ConditionId b) const {
  if (familyOf(a) != familyOf(b)) return kNever;
  if (depthOf(a) < depthOf(b)) std::swap(a, b);
  while (depthOf(a) > depthOf(b)) {
    a = depthOf(entries_[a].jump) >= depthOf(b) ? entries_[a].jump : parentOf(a);
  }
  while (a != b) {
    const bool overshoots = entries_[a].jump == entries_[b].jump;
    a = overshoots ? parentOf(a) : entries_[a].jump;
    b = overshoots ? parentOf(b) : entries_[b].jump;
  }
  return a;
}

}  // namespace onnxopt::early_exit
