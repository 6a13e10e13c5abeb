#pragma once

#include <span>
#include <string>

#include "ir/io/samples/samples.h"

namespace onnxopt::testing {

/// Whether the serialized model has a branch or a loop body that fails on each of `feeds` once it
/// is made to run. Such a model is invalid, though a runtime notices only when the shapes are
/// plain.
bool hasMalformedSubgraph(const std::string& model, std::span<const NamedTensors> feeds);

/// Whether a serialized model declares a shape that contradicts what it computes, and passes onnx's
/// checker only because that does not see some of its constants.
bool hasFalseDeclaration(const std::string& model);

}  // namespace onnxopt::testing
