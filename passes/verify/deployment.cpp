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

DeployedRuns runAsDeployed(const ModelPair& models, std::string_view task, Model& model,
                           std::span<const Trial> trials) {
  DeployedRuns runs{std::vector<NamedTensors>(trials.size()),
                    std::vector<std::string>(trials.size())};
  try {
    IsolatedSession session = models.load(task, model, {.asDeployed = true});
    for (size_t i = 0; i < trials.size(); ++i) {
      try {
        runs.outputs[i] = session.run(trials[i].sample.feed);
      } catch (const RuntimeRefusal& refusal) {
        runs.refusals[i] = refusal.what();
      }
    }
  } catch (const RuntimeRefusal& refusal) {
    std::ranges::fill(runs.refusals, refusal.what());
  }
  return runs;
}

}  // namespace

DeploymentCheck checkAsDeployed(const ModelPair& models, std::span<const Trial> trials,
                                Sensitivity& sensitivity, const std::set<std::string>& chaotic) {
  const DeployedRuns ours =
      runAsDeployed(models, "running the new model as deployed", models.candidate, trials);
  std::vector<Outcome> outcomes(trials.size());
  for (size_t i = 0; i < trials.size(); ++i) {
    if (!ours.refusals[i].empty()) continue;
    outcomes[i] = models.reconciled(trials[i].sample.feed, trials[i].expected, ours.outputs[i]);
  }
  const bool alwaysRuns = std::ranges::all_of(ours.refusals, &std::string::empty);
  if (alwaysRuns && models.judge.mismatches(outcomes).empty()) return {};

  const DeployedRuns theirs =
      runAsDeployed(models, "running the original as deployed", models.reference, trials);
  DeploymentCheck check;
  std::vector<Outcome> baselines(trials.size());
  for (size_t i = 0; i < trials.size(); ++i) {
    if (!theirs.refusals[i].empty()) {
      check.excuse = "the original fails there too: " + theirs.refusals[i];
      outcomes[i] = {};
    } else if (!ours.refusals[i].empty()) {
      return {.failure = "only the new model fails: " + ours.refusals[i]};
    } else {
      const Outcome own =
          models.reconciled(trials[i].sample.feed, theirs.outputs[i], ours.outputs[i]);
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
           isWithinChaos(finding.tensor, outcomes[finding.sample]));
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
