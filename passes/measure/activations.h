#pragma once

#include <span>
#include <vector>

#include "passes/measure/runner.h"

namespace onnxopt::measure {

struct ActivationRequest {
  /// A float input or result of any graph of the model.
  Value* value;
  /// The size of its last axis.
  int64_t features;
};

/// Vectors that a value had along its last axis, as the rows of Float matrices that lie on disk.
using Activations = std::vector<TensorPtr>;

/// About `mostRows` vectors for each request, spread evenly over `samples`, from one sweep. A value
/// within a loop gets none. `model` is sorted and typed, in opset 10 or later. Throws
/// RuntimeRefusal.
std::vector<Activations> collectActivations(Model& model,
                                            std::span<const ActivationRequest> requests,
                                            int64_t mostRows, const SampleSet& samples,
                                            const Runner& runner);

}  // namespace onnxopt::measure
