#pragma once

#include <optional>
#include <string>

#include "passes/framework/pass.h"

namespace onnxopt::attention {

/// See docs/reference/transformers.md.
Pass pass();

/// A sentence on what --opset 23 would fuse, if anything. Types must have been inferred.
std::optional<std::string> opsetHint(const Model& model);

}  // namespace onnxopt::attention
