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

/// By ramp, then by row.
using Scores = std::vector<std::vector<Score>>;

/// Appends a score for each row of `logits`, whose last axis holds the classes.
void appendScores(const Tensor& logits, ExitRule rule, std::vector<Score>& scores);

/// Turns a threshold into the confidence that a row must exceed, or back.
inline double mirrored(ExitRule rule, double value) {
  return rule == ExitRule::Entropy ? -value : value;
}

/// The first ramp at which the row's confidence exceeds the ramp's bar, or else the last.
size_t exitOf(const Scores& scores, size_t row, std::span<const double> bars);

}  // namespace onnxopt::early_exit
