#pragma once

#include "passes/early_exit/savings.h"

namespace onnxopt::early_exit {

/// What one sorted graph with inferred types could skip, and when that is worth `leastFlops`.
struct Analysis {
  Analysis(Graph& graph, double leastFlops)
      : flow(graph), choices(flow), savings(flow, choices, leastFlops) {}
  // Each part refers to those before it.
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  DataFlow flow;
  Choices choices;
  Savings savings;
};

}  // namespace onnxopt::early_exit
