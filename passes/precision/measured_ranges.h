#pragma once

#include <span>

#include "ir/io/samples/samples.h"
#include "passes/precision/holds.h"

namespace onnxopt::precision {

/// Runs the model on `samples`, and holds the nodes that make or read a value which comes near the
/// largest float16, or never reaches the smallest normal one. Returns how many values do.
/// Throws Error if the model does not run.
size_t holdMeasuredValues(const Model& model, std::span<const NamedTensors> samples, Holds& holds);

}  // namespace onnxopt::precision
