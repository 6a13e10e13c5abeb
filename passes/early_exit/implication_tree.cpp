#include "passes/early_exit/implication_tree.h"

#include <utility>

namespace onnxopt::early_exit {

ConditionId ImplicationTree::add(ConditionId parent) {
  const ConditionId id = size();
  const ConditionId near = entries_[parent].jump;
  const ConditionId far = entries_[near].jump;
  const bool equalJumps = depthOf(parent) - depthOf(near) == depthOf(near) - depthOf(far);
  entries_.push_back({.parent = parent,
                      .jump = equalJumps ? far : parent,
                      .tree = parent == kNever ? id : treeOf(parent),
                      .depth = depthOf(parent) + 1});
  return id;
}

ConditionId ImplicationTree::commonAncestor(ConditionId a, ConditionId b) const {
  if (treeOf(a) != treeOf(b)) return kNever;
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
