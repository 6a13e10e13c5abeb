#pragma once

#include "passes/surgery/row_flow.h"

namespace onnxopt::surgery {

/// Makes a graph that was built for `count` rows work for as many as `input` has: it repairs the
/// sizes that are hard-coded, and repeats what the rows share where it does not broadcast. Types
/// are stale afterwards. Throws Error, which names the node.
void repairForRows(Graph& graph, const RowPlaces& places, Value& input, int64_t count);

}  // namespace onnxopt::surgery
