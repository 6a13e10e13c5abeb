#pragma once

#include <absl/functional/function_ref.h>

#include "passes/precision/calibrated/steps.h"

namespace onnxopt::precision::calibrated {

/// By step: the convolutions that are `allowed`, and the allowed steps that lie between them or
/// lead on to a global pool.
std::vector<bool> connectedSteps(const Network& network,
                                 absl::FunctionRef<bool(const Step&)> allowed);

/// `marked`, less each connected region that would lose more at its borders with float than its
/// convolutions gain. The activations must have been measured.
std::vector<bool> worthwhileSteps(const Network& network, std::vector<bool> marked);

}  // namespace onnxopt::precision::calibrated
