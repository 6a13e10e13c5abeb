#pragma once

#include <absl/container/flat_hash_map.h>

#include <tuple>

#include "passes/early_exit/live_rows.h"

namespace onnxopt::early_exit {

/// Makes the nodes of one branch work on its live rows. It runs only while there is one.
///
///     live = NonZero(goesOn)
///     y = Gather(layer(Gather(x, live)), CumSum(goesOn) - 1)
///
/// Each live row gets its own result back. The others get that of a neighbour, which their readers
/// ignore. The types within the branch are stale afterwards.
class RowCutter {
 public:
  /// `branch` is the graph that runs unless `guard` holds for all rows.
  RowCutter(Graph& branch, const Condition& guard, const Placeholders& placeholders);

  /// Call it for the nodes of the branch in their order. A null `cut` leaves a node all its rows.
  void add(Node& node, const RowCut* cut);

  /// `value`, which the branch computes, with all rows of the batch.
  Value* withAllRows(Value& value);

 private:
  Value* liveRowsOf(const Node& node, const OperandPart& operand, const RowCut& cut);
  Value* indicesAlong(Value* rows, Value* count, Dim size, Dim step);
  void resizeTarget(Node& node, const RowCut& cut);
  void answerShapeRead(Node& shape);

  Builder builder_;
  const Placeholders& placeholders_;
  Dim rows_;
  /// A symbol for the number of live rows.
  Dim liveCount_;
  /// [rows]: whether each row goes on.
  Value* goesOn_;
  /// [live rows]: their numbers in the batch.
  Value* live_;
  /// [rows]: where each row is among the live ones.
  Value* places_;
  absl::flat_hash_map<const Node*, const RowCut*> cuts_;
  absl::flat_hash_map<std::tuple<const Value*, size_t, Dim>, Value*> gathered_;
};

}  // namespace onnxopt::early_exit
