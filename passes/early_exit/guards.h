#pragma once

#include <absl/container/flat_hash_set.h>

#include <vector>

#include "passes/early_exit/analysis.h"
#include "passes/early_exit/placeholders.h"

namespace onnxopt::early_exit {

/// The guard of a node is the condition under which it is skipped. Its outputs are then zeros,
/// which are called placeholders.
///
/// No placeholder reaches a result: whoever reads one is skipped too, or is a select or gate that
/// ignores it. The flags that guards test are always computed.
struct Guards {
  /// The guard of each step. kNever for a node that always runs.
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
