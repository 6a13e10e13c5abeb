#pragma once

#include <algorithm>
#include <cstdint>

namespace onnxopt {

class Model;

/// An amount of evaluation. It is counted, not timed, so that every machine gives the same result.
struct WorkBudget {
  /// A step is a node, or a million floating-point operations.
  uint64_t steps = UINT64_MAX / 2;
  /// The size of the results.
  uint64_t bytes = UINT64_MAX / 2;

  /// What all the folds of a model may spend together. It grows with its weights and `foldLimit`.
  static WorkBudget forModel(const Model& model, uint64_t foldLimit);

  bool covers(WorkBudget cost) const { return cost.steps <= steps && cost.bytes <= bytes; }
  /// Stops at nothing left.
  void spend(WorkBudget cost) {
    steps -= std::min(steps, cost.steps);
    bytes -= std::min(bytes, cost.bytes);
  }
};

}  // namespace onnxopt
