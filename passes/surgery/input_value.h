#pragma once

#include "ir/value.h"
#include "passes/surgery/interface_edits.h"

namespace onnxopt::surgery {

/// The tensor that `value` stands for, with the element type of `input`. Text takes its shape from
/// the input too: a single element fills a static shape, and a list may settle one dynamic
/// dimension. Throws UsageError, or Error if a file cannot be read.
TensorPtr tensorForInput(const Value& input, const InputValue& value);

}  // namespace onnxopt::surgery
