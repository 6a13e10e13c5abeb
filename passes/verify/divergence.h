#pragma once

#include <optional>
#include <span>
#include <string>

#include "passes/verify/model_pair.h"

namespace onnxopt::verification {

struct Divergence {
  /// Whether the outputs match once the new model is fed some values of the original's, from which
  /// its own differ by rounding alone.
  bool isRounding = false;
  /// Otherwise where the models part, if they share a value there.
  std::optional<FirstDifference> first = {};
};

/// Follows the mismatch of `outputs` on `feed` back through the values that the models share. Only
/// if `isChaotic` may it turn out to be rounding. Throws RuntimeRefusal.
Divergence traceDivergence(const ModelPair& models, const NamedTensors& feed,
                           std::span<const std::string> outputs, bool isChaotic);

}  // namespace onnxopt::verification
