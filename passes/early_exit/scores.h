#pragma once

#include <span>
#include <vector>

#include "ir/tensor/tensor.h"
#include "passes/framework/options.h"

namespace onnxopt::early_exit {

/// How a ramp judges one row.
struct Score {
  /// The largest probability, or the entropy negated, so that a row leaves when this is large.
  double confidence;
  size_t label;
};

/// The score of each ramp for each row, indexed in that order.
using Scores = std::vector<std::vector<Score>>;

/// Appends a score for each row of `ramp`, whose last axis holds the classes.
void appendScores(const Tensor& ramp, bool holdsProbabilities, ExitRule rule,
                  std::vector<Score>& scores);

/// Turns a threshold of `rule` into the confidence that a row must exceed. It is its own inverse.
inline double asConfidence(ExitRule rule, double value) {
  return rule == ExitRule::Entropy ? -value : value;
}

/// The first ramp at which the row's confidence exceeds the ramp's threshold on it, or else the
/// last.
size_t exitOf(const Scores& scores, size_t row, std::span<const double> thresholds);

}  // namespace onnxopt::early_exit
