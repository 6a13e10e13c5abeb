#include "passes/early_exit/scores.h"

#include <algorithm>
#include <cmath>

namespace onnxopt::early_exit {
namespace {

Score scoreOfLogits(std::span<const double> logits, ExitRule rule) {
  const auto largest = std::ranges::max_element(logits);
  double sum = 0;
  double weighted = 0;
  for (const double logit : logits) {
    const double weight = std::exp(logit - *largest);
    sum += weight;
    if (weight != 0) weighted += weight * (logit - *largest);
  }
  return {rule == ExitRule::Entropy ? (weighted / sum) - std::log(sum) : 1 / sum,
          static_cast<size_t>(largest - logits.begin())};
}

Score scoreOfProbabilities(std::span<const double> probabilities, ExitRule rule) {
  const auto largest = std::ranges::max_element(probabilities);
  double negatedEntropy = 0;
  for (const double p : probabilities) negatedEntropy += p == 0 ? 0 : p * std::log(p);
  return {rule == ExitRule::Entropy ? negatedEntropy : *largest,
          static_cast<size_t>(largest - probabilities.begin())};
}

}  // namespace

void appendScores(const Tensor& ramp, bool holdsProbabilities, ExitRule rule,
                  std::vector<Score>& scores) {
  const std::vector<double> values = ramp.toDoubles().value();
  const auto classes = static_cast<size_t>(ramp.dims().back());
  const auto scoreOf = holdsProbabilities ? scoreOfProbabilities : scoreOfLogits;
  for (size_t start = 0; start < values.size(); start += classes) {
    scores.push_back(scoreOf(std::span(values).subspan(start, classes), rule));
  }
}

size_t exitOf(const Scores& scores, size_t row, std::span<const double> thresholds) {
  for (size_t ramp = 0; ramp + 1 < scores.size(); ++ramp) {
    if (scores[ramp][row].confidence > thresholds[ramp]) return ramp;
  }
  return scores.size() - 1;
}

}  // namespace onnxopt::early_exit
