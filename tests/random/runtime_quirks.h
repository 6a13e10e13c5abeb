#pragma once

#include <string>

#include "ir/io/samples/samples.h"

namespace onnxopt::testing {

/// Whether ONNX Runtime is known to depart from the specification when it runs the serialized model
/// on `feed`, so that it cannot be the judge.
bool departsFromSpecification(const std::string& model, const NamedTensors& feed);

}  // namespace onnxopt::testing
