#pragma once

#include <optional>

#include "ir/node.h"
#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// Rules that put the steps of a normalization into the order of its definition.
/// x * gain + (bias - mean * gain), where gain = scale / deviation and `mean` is that of `x`.
struct LateCentering {
  Value* x;
  Value* mean;
  /// Sqrt(something + epsilon)
  Value* deviation;
  /// Either may be null.
  Value* scale;
  Value* bias;
  /// The Mul of `x` and the gain.
  const Node* scaling;
};
/// `root` is an Add or a Sub.
std::optional<LateCentering> lateCenteringOf(const Node& root);

void addNormalizationOrderRules(RuleSet& rules);

}  // namespace onnxopt::fuse
