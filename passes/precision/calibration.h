#pragma once

#include "passes/measure/runner.h"
#include "passes/precision/float_nodes.h"

namespace onnxopt::precision {

/// Runs the model on `samples`, and keeps in float the nodes that make or read a value which comes
/// near the largest float16, or never reaches the smallest normal one. Returns how many values do.
/// Throws Error if the model does not run.
size_t keepValuesOutOfRange(const Model& model, const measure::SampleSet& samples,
                            const measure::Runner& runner, FloatNodes& kept);

}  // namespace onnxopt::precision
