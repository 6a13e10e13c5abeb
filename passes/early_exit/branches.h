#pragma once

#include <cstddef>
#include <string>

#include "ir/graph.h"

namespace onnxopt::early_exit {

struct Branching {
  size_t branches = 0;
  /// The estimated work inside them.
  double flops = 0;
  /// The part of that which runs on the live rows only.
  double rowFlops = 0;
  /// Why finished rows stay in the batch, if they do and each row has a flag. Safe to print.
  std::string whyRowsStay = {};
};

/// Moves the work that a whole batch may not need into a flat chain of Ifs, each of which saves at
/// least `leastFlops`. The graph must be sorted and its types inferred. It is left unsorted.
///
///     h2, logits2, sure2 = If(all(done1)) { zeros } else { layer 2 and its ramp }
///     result2 = Where(done1, result1, logits2)
///     done2 = Or(done1, sure2)
///     h3, logits3, sure3 = If(all(done2)) { zeros } else { layer 3 and its ramp }
///
/// The selects and gates stay as they are, so each row still gets its own answer. With
/// `dropsRows`, a branch that runs leaves out the rows that have finished, where it can.
Branching addBranches(Graph& graph, double leastFlops, bool dropsRows);

/// Whether addBranches made this graph, in this run or an earlier one.
bool isExitBranch(const Graph& graph);

}  // namespace onnxopt::early_exit
