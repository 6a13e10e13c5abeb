#include "passes/verify/deployment.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace onnxopt::verification {
namespace {

/// For each sample, the outputs or the reason why there are none.
struct DeployedRuns {
  std::vector<NamedTensors> outputs;
  std::vector<std::string> refusals;
};

DeployedRuns runAsDeployed(const ModelPair& models, bool isCandidate) {
  const size_t count = models.sampleCount();
  const std::string_view task =
      isCandidate ? "running the new model as deployed" : "running the original as deployed";
  const measure::Runner& runner = models.options.runner;
  DeployedRuns runs{std::vector<NamedTensors>(count), std::vector<std::string>(count)};
  try {
    IsolatedSession session =
        runner.load(task, isCandidate ? models.candidate : models.reference, {.asDeployed = true});
    for (size_t i = 0; i < count; ++i) {
      try {
        const NamedTensors feed = models.baseline.samples.feed(i);
        runs.outputs[i] =
            models.store.keep(isCandidate ? models.runCandidate(session, feed) : session.run(feed));
      } catch (const RuntimeRefusal& refusal) {
        runs.refusals[i] = refusal.what();
      }
      runner.report(task, i + 1, count);
    }
  } catch (const RuntimeRefusal& refusal) {
    std::ranges::fill(runs.refusals, refusal.what());
  }
  return runs;
}

}  // namespace

DeploymentCheck checkAsDeployed(const ModelPair& models, Sensitivity& sensitivity,
                                const std::set<std::string>& chaotic) {
  const DeployedRuns ours = runAsDeployed(models, /*isCandidate=*/true);
  std::vector<Outcome> outcomes(models.sampleCount());
  for (size_t i = 0; i < models.sampleCount(); ++i) {
    if (!ours.refusals[i].empty()) continue;
    outcomes[i] = models.reconciled(models.baseline.samples.feed(i), models.baseline.outputs[i],
                                    ours.outputs[i]);
  }
  const bool alwaysRuns = std::ranges::all_of(ours.refusals, &std::string::empty);
  if (alwaysRuns && models.judge.mismatches(outcomes).empty()) return {};

  const DeployedRuns theirs = runAsDeployed(models, /*isCandidate=*/false);
  DeploymentCheck check;
  std::vector<Outcome> baselines(models.sampleCount());
  for (size_t i = 0; i < models.sampleCount(); ++i) {
    if (!theirs.refusals[i].empty()) {
      check.excuse = "the original fails there too: " + theirs.refusals[i];
      outcomes[i] = {};
    } else if (!ours.refusals[i].empty()) {
      return {.failure = "only the new model fails: " + ours.refusals[i]};
    } else {
      const Outcome own =
          models.reconciled(models.baseline.samples.feed(i), theirs.outputs[i], ours.outputs[i]);
      baselines[i] = {outcomes[i].expected, own.expected};
      outcomes[i].variants.push_back(own.expected);
    }
  }

  const std::vector<Finding> ownMismatches = models.judge.mismatches(baselines);
  const auto unexcused = [&] {
    std::vector<Finding> found = models.judge.mismatches(outcomes);
    std::erase_if(found, [&](const Finding& finding) {
      const auto isAlike = [&](const Finding& own) {
        return own.tensor == finding.tensor && own.sample == finding.sample;
      };
      const bool isExcused =
          chaotic.contains(finding.tensor) || std::ranges::any_of(ownMismatches, isAlike) ||
          (models.judge.usesDefaults() && sensitivity.isChaotic(finding.tensor, outcomes) &&
           isWithinRoundingNoise(finding.tensor, outcomes[finding.sample]));
      if (isExcused) {
        check.excuse = fmt::format("the original's own {} moves too", quote(finding.tensor));
      }
      return isExcused;
    });
    return found;
  };
  std::vector<Finding> wrong = unexcused();
  if (!wrong.empty() && models.judge.usesDefaults()) {
    sensitivity.addVariants(outcomes, ours.outputs);
    wrong = unexcused();
  }
  if (wrong.empty()) return check;
  return {.failure = fmt::format("only the new model's output {} differs: {}",
                                 quote(wrong.front().tensor), wrong.front().difference.mismatch)};
}

}  // namespace onnxopt::verification
