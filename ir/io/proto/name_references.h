#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

// Two fields that the IR keeps as bytes refer to values by name: a graph's quantization annotations
// and a node's sharding specs.

namespace onnxopt::io {

/// The quantized tensors of `graph`, with their scales and zero points.
std::vector<std::string> annotatedNames(const Graph& graph);

/// The extras of a graph, less the annotations that name a value which does not exist.
std::string withoutDanglingAnnotations(std::string_view extras,
                                       absl::FunctionRef<bool(std::string_view)> exists);

bool isSharded(const Node& node);

/// The extras of a node, less the sharding specs of values other than `names`.
std::string withoutDanglingShards(std::string_view extras, std::span<const std::string_view> names);

}  // namespace onnxopt::io
