#pragma once

#include <span>
#include <string>

#include "ir/io/samples/samples.h"

namespace onnxopt::testing {

/// Whether the serialized model has a branch or a loop body that fails on each of `feeds` once it
/// is made to run. Such a model is invalid, though a runtime notices only when the shapes are
/// plain.
bool hasMalformedSubgraph(const std::string& model, std::span<const NamedTensors> feeds);

}  // namespace onnxopt::testing
