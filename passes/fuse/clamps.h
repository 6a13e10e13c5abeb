#pragma once

#include <optional>

#include "ir/node.h"
#include "passes/framework/rule.h"

namespace onnxopt::fuse {

/// `x` confined to a range that is not empty, and whose ends may be infinite.
struct Clamp {
  Value* x;
  double low;
  double high;
};

/// What a Relu does, or a Clip, Min or Max with constant bounds.
std::optional<Clamp> clampOf(const Node& node);

/// Rules that merge Relu, Clip, Min and Max.
void addClampRules(RuleSet& rules);

}  // namespace onnxopt::fuse
