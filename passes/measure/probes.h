#pragma once

#include <absl/functional/function_ref.h>

#include <string>

#include "ir/model.h"

// A probe is an output that is added to a model to observe one of its values.

namespace onnxopt::measure {

std::string probeNameOf(size_t index);

/// Replaces the outputs of `model` by the typed values of the main graph that `build` makes for
/// each index below `count`. It may give null.
void replaceOutputsByProbes(Model& model, size_t count, absl::FunctionRef<Value*(size_t)> build);

/// Makes `value`, of a branch of an If, a further result of that If. The other branch gives
/// `otherwise`, and both have `type`.
Value* liftFromBranch(Value* value, const TensorPtr& otherwise, const Type& type);

}  // namespace onnxopt::measure
