#pragma once

#include <optional>

#include "passes/framework/builder.h"

namespace onnxopt::lower {

/// Our own spellings, for operators that ONNX defines by no function, or by one that loses
/// precision. Returns a value for each output, or nothing, and then it has built nothing.
std::optional<Values> applyLowering(const Node& node, Builder& builder);

}  // namespace onnxopt::lower
