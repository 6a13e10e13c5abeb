#pragma once

#include <cstddef>
#include <vector>

namespace onnxopt::early_exit {

using ConditionId = size_t;

/// The condition that never holds, and so implies all others.
inline constexpr ConditionId kNever = 0;

/// Conditions, each implied by its parent, its cause. "All rows left by ramp 2" is the cause of
/// "all rows left by ramp 3". A cause has a smaller id than its effects.
class ImplicationTree {
 public:
  ConditionId add(ConditionId cause);
  size_t size() const { return entries_.size(); }

  ConditionId parentOf(ConditionId id) const { return entries_[id].cause; }
  size_t depthOf(ConditionId id) const { return entries_[id].depth; }
  /// Its first cause other than kNever, which may be itself.
  ConditionId familyOf(ConditionId id) const { return entries_[id].family; }

  /// The weakest condition that implies both. O(log size).
  ConditionId commonAncestor(ConditionId a, ConditionId b) const;
  bool implies(ConditionId a, ConditionId b) const { return commonAncestor(a, b) == a; }

 private:
  struct Entry {
    ConditionId cause = kNever;
    /// A farther ancestor. The distances are skew-binary, which keeps every climb logarithmic.
    ConditionId jump = kNever;
    ConditionId family = kNever;
    size_t depth = 0;
  };
  std::vector<Entry> entries_ = std::vector<Entry>(1);
};

}  // namespace onnxopt::early_exit
