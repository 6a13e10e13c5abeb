#pragma once

#include <cstddef>

#include "ir/graph.h"

namespace onnxopt::early_exit {

/// Replaces each product with a constant zero by zeros, even where the other factor would have been
/// NaN or infinite. Needs a sorted graph with inferred types, and leaves the dead code in it.
/// Returns how many it replaced.
size_t pruneClosedGates(Graph& graph);

}  // namespace onnxopt::early_exit
