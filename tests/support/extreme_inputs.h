#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ir/model.h"

namespace onnxopt::testing {

/// How far the inputs go. Beyond its range, ONNX Runtime's own result is arbitrary or imprecise.
enum class Range : uint8_t { Small, Large, NonFinite };

/// Checks that `rewrite` keeps what ONNX Runtime computes for `graph`, which is in text syntax.
///
/// `$T` takes each element type on which the runtime runs the graph, and `$F` each such float type.
/// The dimensions N and M take sizes of 0, 1 and more.
void checkOnExtremeInputs(const std::string& graph, int opset, Range range,
                          const std::function<void(std::unique_ptr<Model>&)>& rewrite);

}  // namespace onnxopt::testing
