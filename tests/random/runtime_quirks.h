#pragma once

#include <string>

#include "ir/io/samples/samples.h"
#include "ir/node.h"

namespace onnxopt::testing {

/// Whether ONNX Runtime is known to depart from the specification when it runs the serialized model
/// on `feed`, so that it cannot be the judge.
bool departsFromSpecification(const std::string& model, const NamedTensors& feed);

/// Whether ONNX Runtime's optimizations change what `node` gives in a way that no graph can avoid.
bool isChangedByDeployment(const Node& node);

}  // namespace onnxopt::testing
