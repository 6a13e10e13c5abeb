#pragma once

#include <vector>

#include "passes/early_exit/choices.h"

namespace onnxopt::early_exit {

/// Whether a node may go into a branch that does not always run.
bool isSkippable(const Node& node);

/// The FLOPs that skipping a node is sure to save. An If may be skipping its work already.
double skippableFlops(const DataFlow& flow, Step step);

/// What it would save to test each condition, and which ones are worth it.
class Savings {
 public:
  /// Supposes that each condition holds for the whole batch, and adds up the work that then dies.
  /// It does so for all conditions in one backward sweep. A branch must save `leastFlops`.
  Savings(const DataFlow& flow, const Choices& choices, double leastFlops);

  /// The FLOPs that die under `id`, but not under a condition that it implies.
  double of(ConditionId id) const { return own_[id]; }
  /// The FLOPs that die under any condition in the tree of `id`.
  double ofTree(ConditionId id) const { return trees_[choices_.tree().treeOf(id)]; }
  /// `id` if it is worth testing, or else its nearest ancestor that is, or else kNever.
  ConditionId tested(ConditionId id) const { return tested_[id]; }

  /// Gives up the conditions for which `flops`, by condition, are too few. What they would have
  /// skipped falls to their parents. Returns whether it gave up any.
  bool dropUnprofitable(std::vector<double> flops);

 private:
  const Choices& choices_;
  double leastFlops_;
  std::vector<double> own_;
  std::vector<double> trees_;
  std::vector<ConditionId> tested_;
};

}  // namespace onnxopt::early_exit
