#pragma once

#include <optional>
#include <vector>

#include "ir/ops/axis_parts.h"
#include "passes/early_exit/guards.h"

namespace onnxopt::early_exit {

/// How a guarded node runs on the live rows alone: those for which its guard does not hold.
struct RowCut {
  /// Where the rows are in its results.
  AxisPart rows;
  /// Where they are in its operands. The other operands stay whole.
  PartDemand operands;
  /// Whether a gate multiplies a result, which must then be finite in the other rows too.
  bool isGated = false;
};

struct LiveRows {
  /// The cut of each step. Absent for a node that runs on all rows.
  std::vector<std::optional<RowCut>> cuts;
  /// A node that needs all rows, and so keeps them in the layers before it. Null if there is none.
  const Node* obstacle = nullptr;
};

/// Finds the guarded nodes whose results matter only in their live rows, and that treat each row
/// alone. One backward sweep.
LiveRows findLiveRows(const Analysis& analysis, const Placeholders& placeholders,
                      const Guards& guards);

/// The number of flags in a condition.
Dim rowCountOf(const Condition& condition);

}  // namespace onnxopt::early_exit
