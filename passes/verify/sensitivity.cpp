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

const std::vector<NamedTensors>& Sensitivity::perturbed() {
  if (perturbed_) return *perturbed_;
  perturbed_.emplace();
  try {
    models_.options.runner.sweep("measuring the original's sensitivity", models_.reference,
                                 models_.baseline.samples,
                                 [&](size_t, NamedTensors outputs) {
                                   perturbed_->push_back(models_.store.keep(std::move(outputs)));
                                 },
                                 {.edit = perturbRounding});
  } catch (const RuntimeRefusal&) {
    // A size that is computed in floats may have moved. Then the plain tolerance stands.
    perturbed_->clear();
  }
  return *perturbed_;
}

void Sensitivity::addVariants(std::span<Outcome> outcomes, std::span<const NamedTensors> given) {
  for (size_t i = 0; i < perturbed().size(); ++i) {
    if (given[i].empty()) continue;
    outcomes[i].variants.push_back(
        models_.reconciled(models_.baseline.samples.feed(i), perturbed()[i], given[i]).expected);
  }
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
