#pragma once

#include <absl/container/flat_hash_set.h>

#include <span>

#include "passes/early_exit/flags.h"
#include "passes/early_exit/implication_tree.h"

namespace onnxopt::early_exit {

/// While `condition` holds, input `selector` makes a node ignore the elements of input `ignored`.
/// Its shape still broadcasts the result.
struct Choice {
  size_t selector;
  size_t ignored;
  ConditionId condition;
  /// See Flag::isRowForRow, of the selector.
  bool isRowForRow;
};

/// The choices that the Where, And, Or and gating Mul nodes of a graph make.
///
/// The selector must be computed by the network's layers, or have one flag per row. An attention
/// mask is too rarely all true or all false to be worth testing.
class Choices {
 public:
  explicit Choices(const DataFlow& flow);

  std::span<const Choice> at(Step step) const { return choices_[step]; }
  /// The choice that ignores this input, or null.
  const Choice* ignoring(Step step, size_t input) const;
  const Condition& condition(ConditionId id) const { return conditions_[id]; }
  const ImplicationTree& tree() const { return tree_; }
  /// The first flag of the running And or Or that the root of `id` continues, or else that root.
  const Value* firstFlagOf(ConditionId id) const { return firstFlagOf(condition(id).root); }

 private:
  void noteDataSelector(const Node& node);
  void addChoices(Step step);
  void add(Step step, size_t selector, size_t ignored, bool truth);
  bool isDecision(const Node& node, size_t input) const;
  std::optional<size_t> selectorOf(const Node& node, bool truth);
  ConditionId idOf(Condition condition, ConditionId parent = kNever);
  const Value* firstFlagOf(const Value* root) const;

  const DataFlow& flow_;
  Flags flags_;
  ImplicationTree tree_;
  std::vector<Condition> conditions_ = std::vector<Condition>(1);
  absl::flat_hash_map<std::pair<const Value*, bool>, ConditionId> ids_;
  std::vector<absl::InlinedVector<Choice, 1>> choices_;
  /// The roots that select or gate data, and not merely other flags.
  absl::flat_hash_set<const Value*> dataSelectors_;
  absl::flat_hash_map<const Value*, const Value*> firstFlags_;
};

}  // namespace onnxopt::early_exit
