#pragma once

#include <cstddef>
#include <vector>

namespace onnxopt::early_exit {

using ConditionId = size_t;

/// The condition that never holds, and so implies all others.
inline constexpr ConditionId kNever = 0;

/// Conditions, each implied by its parent: "all rows left by ramp 2" is the parent of "all rows
/// left by ramp 3". kNever is the root, and a parent has a smaller id than its children.
class ImplicationTree {
 public:
  ConditionId add(ConditionId parent);
  size_t size() const { return entries_.size(); }

  ConditionId parentOf(ConditionId id) const { return entries_[id].parent; }
  size_t depthOf(ConditionId id) const { return entries_[id].depth; }
  /// Its ancestor just below kNever, which may be itself. Conditions of two trees are unrelated.
  ConditionId treeOf(ConditionId id) const { return entries_[id].tree; }

  /// The weakest condition that implies both. O(log size).
  ConditionId commonAncestor(ConditionId a, ConditionId b) const;
  bool implies(ConditionId a, ConditionId b) const { return commonAncestor(a, b) == a; }

 private:
  struct Entry {
    ConditionId parent = kNever;
    /// A farther ancestor. The distances are skew-binary, which keeps every climb logarithmic.
    ConditionId jump = kNever;
    ConditionId tree = kNever;
    size_t depth = 0;
  };
  std::vector<Entry> entries_ = std::vector<Entry>(1);
};

}  // namespace onnxopt::early_exit
