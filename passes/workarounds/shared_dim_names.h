#pragma once

#include "ir/graph.h"

namespace onnxopt::workarounds {

/// The remedy for `buffers-by-name`, where the runtime replaces the readers of an input of the main
/// `graph`. Returns the number of nodes that it added.
size_t separateInputsThatShareNames(Graph& graph);

}  // namespace onnxopt::workarounds
