#pragma once

#include <set>
#include <string>

#include "passes/verify/sensitivity.h"

namespace onnxopt::verification {

struct DeploymentCheck {
  /// Empty unless the new model alone goes wrong.
  std::string failure = {};
  /// Why something was left unjudged, or empty.
  std::string excuse = {};
};

/// Runs the new model with the runtime's optimizations on, and holds it to the original's outputs
/// without them. The `chaotic` tensors are known to differ anyway.
DeploymentCheck checkAsDeployed(const ModelPair& models, Sensitivity& sensitivity,
                                const std::set<std::string>& chaotic);

}  // namespace onnxopt::verification
