#pragma once

#include <optional>

#include "ir/builder/builder.h"
#include "passes/framework/rule.h"

namespace onnxopt::cleanup {

/// How many trips `loop` makes, if that is the same on every run, at least one, and unrollLoop can
/// copy its body.
std::optional<int64_t> fixedTripsOf(const Node& loop);

/// Builds a copy of the body for each of the fixed trips, and gives what the Loop's outputs hold.
Values unrollLoop(const Node& loop, Builder& builder);

/// Rules that take state out of a Loop, or the Loop out of the graph.
void addLoopRules(RuleSet& rules);

}  // namespace onnxopt::cleanup
