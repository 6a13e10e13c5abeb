#pragma once

#include <vector>

#include "passes/early_exit/guards.h"

namespace onnxopt::early_exit {

/// Nodes with one guard that can become one If. The steps are in ascending order.
struct Region {
  ConditionId guard;
  std::vector<Step> steps = {};
};

/// Groups the guarded nodes. A guard gets several regions where a path leaves its nodes and comes
/// back, as one If would then depend on itself.
std::vector<Region> formRegions(const DataFlow& flow, const Choices& choices, const Guards& guards);

}  // namespace onnxopt::early_exit
