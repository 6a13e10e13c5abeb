#pragma once

#include <span>
#include <vector>

#include "passes/early_exit/scores.h"

namespace onnxopt::early_exit {

/// A threshold that no confidence exceeds under either rule.
inline constexpr double kUnreachableConfidence = 2;

/// The thresholds on confidence, one per ramp, with the least work that a local search finds among
/// those at which a share of `agreement` of the rows get the last ramp's label. `costs` is the work
/// of leaving at each ramp. The result is never worse than the best single threshold for all ramps.
std::vector<double> searchThresholds(const Scores& scores, std::span<const double> costs,
                                     double agreement);

}  // namespace onnxopt::early_exit
