#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxopt::verification {

std::vector<std::string> outputNamesOf(const Graph& graph);

/// Both throw Error, which names what differs. The candidate may add inputs that have a default.
void requireSameInputs(const Graph& reference, const Graph& candidate);
void requireSameOutputs(const Graph& reference, const Graph& candidate);

}  // namespace onnxopt::verification
