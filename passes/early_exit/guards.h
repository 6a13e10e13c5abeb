#pragma once

#include <absl/container/flat_hash_set.h>

#include <vector>

#include "passes/early_exit/analysis.h"
#include "passes/early_exit/placeholders.h"

namespace onnxopt::early_exit {

/// For each node, the one condition under which it is skipped and its outputs are placeholders.
///
/// A node that runs always computes its true value: an input of it is a placeholder only while the
/// node ignores that input. The roots of guards are never skipped, so every test is true as well.
struct Guards {
  /// By step. kNever for a node that always runs.
  std::vector<ConditionId> of;
  /// The values whose placeholder decides the shape of a result.
  absl::flat_hash_set<const Value*> exact = {};
  /// Pairs of steps. The first must run before the placeholder for the second is built.
  std::vector<std::pair<Step, Step>> prerequisites = {};
};

/// `alwaysRuns`, by step, marks nodes to leave unguarded.
Guards assignGuards(const Analysis& analysis, const Placeholders& placeholders,
                    const std::vector<bool>& alwaysRuns);

}  // namespace onnxopt::early_exit
