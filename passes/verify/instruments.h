#pragma once

#include <optional>
#include <string>

#include "ir/model.h"

// Edits that let verification look inside a model. They are made to a child process's copy.

namespace onnxopt::verification {

/// Makes `value` the output `name`.
void addProbe(Value& value, const std::string& name);

/// Has all that reads `value` read the new input `name` in its place.
void cutAt(Value& value, DType dtype, const std::string& name);

/// Moves each float input, product and reduction by a few units in the last place, as another order
/// of summation would.
void perturbRounding(Model& model);

/// Has ONNX Runtime round each float16 result, as a GPU does. Its CPU kernels compute in float and
/// skip the rounding between two of them, which hides an overflow.
void roundEveryHalf(Model& model);

/// A few numbers, from which the distance between two tensors can be estimated. It is empty for
/// a tensor that holds no numbers.
TensorPtr sketchOf(const TensorPtr& tensor);

struct SketchDistance {
  /// About the relative L2 error. Infinite for another type or shape.
  double error;
  DType dtype;
  bool haveEqualSize;
};

/// Absent if either is empty.
std::optional<SketchDistance> distanceBetween(const Tensor& expected, const Tensor& actual);

}  // namespace onnxopt::verification
