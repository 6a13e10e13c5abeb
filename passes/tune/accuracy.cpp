#include "passes/tune/accuracy.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "passes/early_exit/ramp_outputs.h"
#include "passes/measure/deviation.h"
#include "passes/measure/held_out.h"
#include "passes/measure/metric.h"
#include "passes/padding/marker.h"
#include "passes/padding/padding.h"
#include "passes/pipeline/run_checker.h"
#include "passes/tune/candidates.h"

namespace onnxopt::tune {
namespace {

using Files = std::vector<std::filesystem::path>;

/// A wrong rewrite shows on nearly any sample, and each costs several runs.
Files someForExactCheck(const Files& files) {
  constexpr size_t kMostFiles = 16;
  const size_t count = std::min(files.size(), kMostFiles);
  Files some;
  for (size_t i = 0; i < count; ++i) some.push_back(files[i * files.size() / count]);
  return some;
}

/// Whether the passes may have their own way to compare, which only a candidate's process learns.
bool asksForOtherResults(const Model& reference, const PassOptions& given) {
  return padding::describesPadding(given.padding) || !given.outputSlices.empty() ||
         !given.earlyExit.ramps.empty() || given.passes != PassOptions().passes ||
         !padding::findPaddingMarkers(reference).empty();
}

}  // namespace

AccuracyCheck::AccuracyCheck(const Model& reference, const Model& sized,
                             const OptimizeOptions& given)
    : reference_(reference), sized_(sized), given_(given) {
  const measure::SampleSplit split =
      measure::splitSamples(given.passes.sampleFiles, kHoldOutPeriod);
  exact_.files = someForExactCheck(split.all);
  if (split.heldOut.size() >= 2 && given.passes.precision.maxError) lossy_.files = split.heldOut;
}

VerifyOptions AccuracyCheck::comparisonWith(const measure::Runner& runner) const {
  VerifyOptions comparison = comparisonOf(given_);
  comparison.runner = runner;
  comparison.sizedLike = &sized_;
  return comparison;
}

void AccuracyCheck::record(bool forLossy, const measure::Runner& runner) {
  Recording& recording = forLossy ? lossy_ : exact_;
  if (recording.verifier || (forLossy && lossy_.files.empty()) ||
      asksForOtherResults(reference_, given_.passes)) {
    return;
  }
  recording.model = cloneModel(reference_);
  recording.verifier.emplace(*recording.model, recording.files, comparisonWith(runner));
}

// A candidate's own options lack the runtime and the timeout if its run has no use for them.
measure::Runner AccuracyCheck::runnerFor(const OptimizeOptions& options) const {
  measure::Runner runner = runnerOf(given_.passes);
  runner.progress = options.passes.progress;
  return runner;
}

Accuracy AccuracyCheck::judge(const std::filesystem::path& file, const OptimizeOptions& options,
                              const Report& report) const {
  const std::unique_ptr<Model> candidate = loadModel(file);
  Accuracy accuracy = judgeOutputs(*candidate, options, report);
  if (accuracy.failure.empty() && leavesExitsOpen(given_.passes))
    judgeExits(*candidate, options, report, accuracy);
  return accuracy;
}

Accuracy AccuracyCheck::judgeOutputs(Model& candidate, const OptimizeOptions& options,
                                     const Report& report) const {
  const bool isLossy = options.passes.precision.type.has_value();
  const Recording& recording = isLossy ? lossy_ : exact_;
  // The run has held it to its bound on all samples.
  if (isLossy && recording.files.empty()) {
    if (!report.verdict) return {};
    return {.error = report.verdict->largestRelativeError()};
  }
  VerifyOptions comparison = comparisonWith(runnerFor(options));
  if (isLossy) {
    comparison.rtol = comparison.atol = std::nullopt;
    comparison.maxRelativeError = given_.passes.precision.maxError;
  }
  const auto compareAnew = [&] {
    const std::unique_ptr<Model> reference = cloneModel(reference_);
    return Verifier(*reference, recording.files, comparison, report.passes.intendedChanges)
        .compare(candidate, comparison);
  };
  const Verdict verdict =
      recording.verifier ? recording.verifier->compare(candidate, comparison) : compareAnew();
  Accuracy accuracy{.failure = verdict.failure};
  if (verdict.passed || (isLossy && !verdict.outputs.empty()))
    accuracy.error = verdict.largestRelativeError();
  return accuracy;
}

// Verification applies the exit rule to the original too, so it does not see what leaving costs.
void AccuracyCheck::judgeExits(Model& candidate, const OptimizeOptions& options,
                               const Report& report, Accuracy& accuracy) const {
  const PrecisionOptions& bound = given_.passes.precision;
  if (bound.maxError && options.passes.earlyExit.agreement) {
    const double share = lossy_.files.empty() ? 1 - report.passes.figures.at("exit_agreement")
                                              : disagreementOf(candidate, runnerFor(options));
    accuracy.error = std::max(accuracy.error.value_or(0), share);
    // A share that is exactly at the bound may have been rounded to either side of it.
    constexpr double kRounding = 1e-9;
    if (share > *bound.maxError + kRounding)
      accuracy.failure = fmt::format("{:.1f}% of the rows get another class", 100 * share);
  } else if (options.passes.earlyExit.agreement) {
    accuracy.error.reset();
  }
  if (accuracy.failure.empty() && !bound.metric.empty()) {
    accuracy.score = measure::scoreFile(bound.metric, candidate.sourcePath);
    const double drop = scoreWithoutExits_.value_or(*accuracy.score) - *accuracy.score;
    if (!(drop <= bound.maxDrop)) accuracy.failure = fmt::format("its score falls by {:g}", drop);
  }
  accuracy.exitsTooEarly = !accuracy.failure.empty();
}

/// The share of held-out rows whose class is not that of the original's last ramp.
double AccuracyCheck::disagreementOf(Model& candidate, const measure::Runner& runner) const {
  std::unique_ptr<Model> original = padding::copyWithoutMarkers(reference_);
  if (original == nullptr) original = cloneModel(reference_);
  const measure::Baseline baseline =
      measure::recordBaseline(*original, {lossy_.files, *original}, runner);
  const PortChanges ports = comparisonOf(given_).ports;
  IsolatedSession session = runner.load("judging the exits", candidate);
  measure::Deviation deviation;
  for (size_t i = 0; i < baseline.samples.size(); ++i) {
    const NamedTensors expected = {
        {early_exit::kLogitsOutput, baseline.outputs[i].at(given_.passes.earlyExit.ramps.back())}};
    NamedTensors actual =
        ports.withOriginalNames(session.run(ports.toNewInputs(baseline.samples.feed(i))));
    ports.restoreTypes(expected, actual);
    deviation.add(*expected.begin()->second, *actual.at(early_exit::kLogitsOutput));
  }
  return 1 - deviation.top1Agreement().value_or(0);
}

}  // namespace onnxopt::tune
