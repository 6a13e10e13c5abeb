#include "passes/verify/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "passes/verify/instruments.h"

namespace onnxopt::verification {
namespace {

/// Infinite if `others` has no such tensor.
double relativeErrorOf(const std::string& tensor, const Outcome& outcome,
                       const NamedTensors& others) {
  if (!outcome.expected.contains(tensor) || !others.contains(tensor)) return HUGE_VAL;
  measure::Deviation deviation;
  deviation.add(*outcome.expected.at(tensor), *others.at(tensor));
  return deviation.plainError();
}

}  // namespace

std::vector<NamedTensors> Sensitivity::outputsWhen(IsolationOptions how) const try {
  std::vector<NamedTensors> all;
  models_.options.runner.sweep(
      "measuring the original's sensitivity", models_.reference, models_.baseline.samples,
      [&](size_t, NamedTensors outputs) { all.push_back(models_.store.keep(std::move(outputs))); },
      std::move(how));
  return all;
} catch (const RuntimeRefusal&) {
  // A size that is computed in floats may have moved. Then the plain tolerance stands.
  return {};
}

void Sensitivity::add(std::span<const NamedTensors> variants, std::span<Outcome> outcomes,
                      std::span<const NamedTensors> given) const {
  for (size_t i = 0; i < variants.size(); ++i) {
    if (given[i].empty()) continue;
    outcomes[i].variants.push_back(
        models_.reconciled(models_.baseline.samples.feed(i), variants[i], given[i]).expected);
  }
}

void Sensitivity::addVariants(std::span<Outcome> outcomes, std::span<const NamedTensors> given) {
  if (!perturbed_) perturbed_ = outputsWhen({.edit = perturbRounding});
  add(*perturbed_, outcomes, given);
}

std::vector<Outcome> Sensitivity::withDeployedVariants(std::vector<Outcome> outcomes,
                                                       std::span<const NamedTensors> given) const {
  add(outputsWhen({.asDeployed = true}), outcomes, given);
  return outcomes;
}

bool Sensitivity::isChaotic(const std::string& tensor, std::span<const Outcome> outcomes) const {
  return std::ranges::any_of(outcomes, [&](const Outcome& outcome) {
    return std::ranges::any_of(outcome.variants, [&](const NamedTensors& variant) {
      return std::isfinite(relativeErrorOf(tensor, outcome, variant)) &&
             !models_.judge.compare(*outcome.expected.at(tensor), *variant.at(tensor))
                  .mismatch.empty();
    });
  });
}

bool isWithinRoundingNoise(const std::string& tensor, const Outcome& outcome) {
  constexpr double kMargin = 4;
  const double error = relativeErrorOf(tensor, outcome, outcome.actual);
  return std::ranges::any_of(outcome.variants, [&](const NamedTensors& variant) {
    const double own = relativeErrorOf(tensor, outcome, variant);
    return std::isfinite(own) && error <= kMargin * own;
  });
}

}  // namespace onnxopt::verification
