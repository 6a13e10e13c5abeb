#pragma once

#include "passes/eval/native.h"

namespace onnxopt {

/// Whether ONNX Runtime could die of a signal or spin on this call, where one would expect an
/// error. A model may hold such a node in a branch that never runs.
bool isHazardous(const Call& call);

}  // namespace onnxopt
