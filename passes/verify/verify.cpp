#include "passes/verify/verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "ir/support/error.h"
#include "passes/verify/deployment.h"
#include "passes/verify/divergence.h"
#include "passes/verify/instruments.h"
#include "passes/verify/interfaces.h"

namespace onnxopt::verification {
namespace {

/// Calls `action`, and puts `context` in front of the message of any Error.
template <typename Action>
auto explaining(std::string_view context, Action action) {
  try {
    return action();
  } catch (const RuntimeTimeout& error) {
    throw Error(fmt::format("{}: {}; see --verify-timeout", context, error.what()));
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", context, error.what()));
  }
}

/// How the new model is loaded with the runtime's optimizations off.
IsolationOptions plainLoadingOf(const ModelPair& models) {
  const bool rounds = models.options.maxRelativeError && !models.judge.originalComputesInHalves();
  return rounds ? IsolationOptions{.edit = roundEveryHalf} : IsolationOptions();
}

/// One comparison of two models. What keeps it from being made is thrown as an Error.
class Verification {
 public:
  Verification(const ModelPair& models, Verdict& verdict) : models_(models), verdict_(verdict) {}

  void run() {
    for (const std::string& name : outputNamesOf(models_.candidate.graph()))
      outputNamed(models_.options.ports.originalNameOf(name));
    for (size_t i = 0; i < models_.sampleCount(); ++i)
      verdict_.samples.push_back(models_.baseline.samples.description(i));
    verdict_.notes = models_.baseline.notes;
    explaining("cannot run the new model", [&] { runCandidate(); });
    for (size_t i = 0; i < models_.sampleCount(); ++i) addOutcome(i);
    Sensitivity sensitivity(models_);
    std::vector<Finding> findings = models_.judge.findings(outcomes_);
    // With reduced precision every value differs, so there is no first difference to find.
    if (!models_.options.maxRelativeError && std::ranges::any_of(findings, isMismatch))
      findings = secondOpinion(sensitivity);
    for (const Finding& finding : findings) record(finding);
    recordDeviations();
    noteTolerance();
    if (!verdict_.failure.empty()) return;
    requireNumbers();
    if (models_.options.asDeployed) recordDeployment(sensitivity);
    verdict_.passed = verdict_.failure.empty();
  }

 private:
  static bool isMismatch(const Finding& finding) { return !finding.difference.mismatch.empty(); }

  void runCandidate() {
    constexpr std::string_view kTask = "running the new model";
    const measure::Runner& runner = models_.options.runner;
    try {
      IsolatedSession session = runner.load(kTask, models_.candidate, plainLoadingOf(models_));
      for (size_t i = 0; i < models_.sampleCount(); ++i) {
        given_.push_back(
            models_.store.keep(models_.runCandidate(session, models_.baseline.samples.feed(i))));
        runner.report(kTask, i + 1, models_.sampleCount());
      }
    } catch (const RuntimeTimeout&) {
      throw;
    } catch (const RuntimeRefusal&) {
      verdict_.failureMode = FailureMode::Always;
      throw;
    }
  }

  void addOutcome(size_t sample) {
    const NamedTensors feed = models_.baseline.samples.feed(sample);
    outcomes_.push_back(models_.reconciled(feed, models_.baseline.outputs[sample], given_[sample],
                                           &verdict_.notes));
    for (const std::string& name :
         unreadArrays(models_.options.ports.toNewInputs(feed), models_.candidate)) {
      if (!unreadArrays_.insert(name).second) continue;
      verdict_.warnings.push_back(
          fmt::format("{}: no input reads the array {}", verdict_.samples[sample], quote(name)));
    }
  }

  /// The findings, once those are excused that the original's own sensitivity explains.
  std::vector<Finding> secondOpinion(Sensitivity& sensitivity) {
    const bool mayExcuse = models_.judge.usesDefaults();
    if (mayExcuse) sensitivity.addVariants(outcomes_, given_);
    std::vector<Finding> findings = models_.judge.findings(outcomes_);
    // The runtime's rewrites may be faulty, so they can widen the tolerance but never show chaos.
    if (mayExcuse && models_.options.asDeployed && std::ranges::any_of(findings, isMismatch))
      findings = models_.judge.findings(sensitivity.withDeployedVariants(outcomes_, given_));
    if (std::ranges::none_of(findings, isMismatch)) {
      note("the tolerance was widened by what rounding does to the original's own outputs");
    }
    for (size_t sample = 0; sample < models_.sampleCount(); ++sample) {
      std::vector<std::string> wrong;
      bool isChaotic = mayExcuse;
      for (const Finding& finding : findings) {
        if (finding.sample != sample || !isMismatch(finding)) continue;
        wrong.push_back(finding.tensor);
        isChaotic = isChaotic && std::isfinite(finding.difference.largestError) &&
                    sensitivity.isChaotic(finding.tensor, outcomes_);
      }
      if (wrong.empty()) continue;
      if (!isRounding(models_.baseline.samples.feed(sample), wrong, isChaotic)) break;
      for (Finding& finding : findings) {
        if (finding.sample == sample) finding.difference.mismatch.clear();
      }
    }
    return findings;
  }

  /// Whether rounding explains the `wrong` outputs. If not, it records the first difference.
  bool isRounding(const NamedTensors& feed, const std::vector<std::string>& wrong, bool isChaotic) {
    if (!isChaotic && !models_.options.locates) return false;
    try {
      const Divergence divergence = traceDivergence(models_, feed, wrong, isChaotic);
      verdict_.firstDifference = divergence.first;
      if (!divergence.isRounding) return false;
    } catch (const RuntimeRefusal& refusal) {
      note(fmt::format("the inner values could not be compared: {}", refusal.what()));
      return false;
    }
    chaotic_.insert(wrong.begin(), wrong.end());
    note(fmt::format(
        "output {} magnifies rounding in the original too, so the models were compared in "
        "stretches, each fed the original's values",
        quote(wrong.front())));
    return true;
  }

  void note(std::string text) {
    if (std::ranges::count(verdict_.notes, text) == 0) verdict_.notes.push_back(std::move(text));
  }

  size_t outputNamed(const std::string& name) {
    const auto [entry, isNew] = positions_.emplace(name, verdict_.outputs.size());
    if (isNew) verdict_.outputs.push_back({printable(name)});
    return entry->second;
  }

  /// The output that a tensor is, or is a part of.
  OutputComparison& outputOf(const std::string& name) {
    for (size_t end = name.size(); end != 0 && end != std::string::npos;
         end = name.find_last_of("[.", end - 1)) {
      const auto found = positions_.find(name.substr(0, end));
      if (found != positions_.end()) return verdict_.outputs[found->second];
    }
    return verdict_.outputs[outputNamed(name)];
  }

  void record(const Finding& finding) {
    const auto& [largestError, mismatch] = finding.difference;
    OutputComparison& output = outputOf(finding.tensor);
    output.largestError = std::max(output.largestError, largestError);
    if (mismatch.empty()) return;
    if (output.mismatch.empty()) output.mismatch = mismatch;
    if (!verdict_.failure.empty()) return;
    const std::string name = quote(finding.tensor);
    verdict_.failure = fmt::format("output {} differs: {}", name, mismatch);
    verdict_.failureMode = FailureMode::Always;
    // A pass that changes results may have said why this output differs.
    const auto reason =
        std::find_if(verdict_.notes.rbegin(), verdict_.notes.rend(),
                     [&](const std::string& note) { return note.find(name) != std::string::npos; });
    if (reason != verdict_.notes.rend()) verdict_.failure += "; " + *reason;
  }

  void recordDeviations() {
    if (!models_.options.maxRelativeError) return;
    for (const auto& [name, deviation] : models_.judge.deviationsOf(outcomes_)) {
      OutputComparison& output = outputOf(name);
      output.relativeError = std::max(output.relativeError.value_or(0), deviation.error());
      const auto tensor = outcomes_.front().expected.find(name);
      if (tensor == outcomes_.front().expected.end() || !isFloat(tensor->second->dtype())) continue;
      output.cosine = std::min(output.cosine.value_or(1), deviation.cosine());
      if (measure::isNamedLogits(name)) output.top1Agreement = deviation.top1Agreement();
    }
  }

  void noteTolerance() {
    const VerifyOptions& options = models_.options;
    const DType half = models_.judge.halfPrecision();
    if (options.maxRelativeError) {
      if (std::isfinite(*options.maxRelativeError))
        note(fmt::format("each output may have a relative error of {:g}",
                         *options.maxRelativeError));
    } else if (half != DType::Undefined && (!options.rtol || !options.atol)) {
      note(fmt::format("the model computes in {}, so that type's tolerance applies", nameOf(half)));
    }
  }

  /// A match shows nothing where there is nothing but NaN, or nothing at all.
  void requireNumbers() {
    if (verdict_.outputs.empty()) throw Error("the models have no outputs to compare");
    std::set<std::string> sawNumbers;
    std::map<std::string, std::string_view> sawInstead;
    for (const Outcome& outcome : outcomes_) {
      for (const auto& [name, tensor] : outcome.expected) {
        const std::string& output = outputOf(name).name;
        if (tensor->elementCount() == 0) {
          sawInstead.emplace(output, "empty");
        } else if (isAllNaN(*tensor)) {
          sawInstead[output] = "NaN";
        } else {
          sawNumbers.insert(output);
        }
      }
    }
    for (const auto& [name, what] : sawInstead) {
      if (sawNumbers.empty()) {
        throw Error(fmt::format(
            "both models give only outputs that are {}, which shows nothing; try other --inputs",
            what));
      }
      if (!sawNumbers.contains(name))
        note(fmt::format("output '{}' was {} throughout, in both models", name, what));
    }
  }

  void recordDeployment(Sensitivity& sensitivity) {
    const auto [failure, excuse] = checkAsDeployed(models_, sensitivity, chaotic_);
    if (!excuse.empty()) note("not all was judged with ONNX Runtime's optimizations on: " + excuse);
    if (failure.empty()) return;
    verdict_.failure = "with ONNX Runtime's optimizations on, " + failure;
    verdict_.failureMode = FailureMode::AsDeployed;
  }

  const ModelPair& models_;
  Verdict& verdict_;
  /// What the new model gave for each sample, as it was and as it is compared.
  std::vector<NamedTensors> given_;
  std::vector<Outcome> outcomes_;
  /// The tensors that only a comparison in stretches could pass.
  std::set<std::string> chaotic_;
  std::set<std::string> unreadArrays_;
  /// Where each output is in the verdict.
  std::map<std::string, size_t> positions_;
};

/// What to run in place of `candidate`, or null.
std::unique_ptr<Model> runnableCopyOf(const Model& candidate, const IntendedChanges& changes) {
  std::unique_ptr<Model> runnable;
  for (const auto& change : changes) {
    if (auto copy = change->runnableCopy(runnable != nullptr ? *runnable : candidate)) {
      runnable = std::move(copy);
    }
  }
  return runnable;
}

/// A sum or a pooling gives numbers for an input without any, but they show nothing.
void requireElements(const measure::SampleSet& samples) {
  for (size_t i = 0; i < samples.size(); ++i) {
    const NamedTensors feed = samples.feed(i);
    const auto hasElements = [](const auto& array) { return array.second->elementCount() > 0; };
    if (feed.empty() || std::ranges::any_of(feed, hasElements)) return;
  }
  throw Error("the samples have no elements, and so show nothing; try other --inputs");
}

measure::Baseline baselineOf(Model& reference, measure::SampleSet samples,
                             const VerifyOptions& options, const IntendedChanges& changes) {
  const auto adjust = [&](NamedTensors& feed, size_t index) {
    for (const auto& change : changes) change->adjustSample(feed, index);
    options.ports.fitSample(feed);
  };
  const measure::GenerationOptions generation{.seed = options.seed,
                                              .sizedLike = options.sizedLike,
                                              .prefersText = options.maxRelativeError.has_value(),
                                              .adjust = adjust};
  measure::Baseline baseline =
      samples.empty() ? measure::generateBaseline(reference, generation, options.runner)
                      : measure::recordBaseline(reference, std::move(samples), options.runner);
  measure::TensorStore store(reference);
  for (const auto& change : changes) {
    for (size_t i = 0; NamedTensors& expected : baseline.outputs) {
      change->replaceExpected(options.runner, baseline.samples.feed(i++), expected, baseline.notes);
      expected = store.keep(std::move(expected));
    }
  }
  return baseline;
}

}  // namespace
}  // namespace onnxopt::verification

namespace onnxopt {

double Verdict::largestRelativeError() const {
  double largest = outputs.empty() ? HUGE_VAL : 0;
  for (const OutputComparison& output : outputs)
    largest = std::max(largest, output.relativeError.value_or(0));
  return largest;
}

Verifier::Verifier(Model& reference, std::span<const std::filesystem::path> sampleFiles,
                   const VerifyOptions& options, IntendedChanges changes)
    : reference_(reference), changes_(std::move(changes)) {
  using namespace verification;
  measure::SampleSet samples;
  try {
    samples = measure::SampleSet(sampleFiles, reference);
  } catch (const measure::UnfitSample& error) {
    failure_ = error.what();
    return;
  }
  try {
    if (!samples.empty()) requireElements(samples);
    for (const auto& change : changes_) change->prepareReference(reference);
    baseline_ = explaining("cannot run the original model", [&] {
      return baselineOf(reference, std::move(samples), options, changes_);
    });
  } catch (const Error& error) {
    failure_ = error.what();
  }
}

Verdict Verifier::compare(Model& candidate, const VerifyOptions& options) const {
  using namespace verification;
  if (!baseline_) return {.failure = failure_};
  Verdict verdict;
  try {
    const std::unique_ptr<Model> runnable = runnableCopyOf(candidate, changes_);
    const ModelPair models{reference_, runnable != nullptr ? *runnable : candidate,
                           *baseline_, options,
                           changes_,   Judge(options, reference_)};
    Verification(models, verdict).run();
  } catch (const Error& error) {
    verdict.failure = error.what();
    verdict.outputs.clear();
  }
  return verdict;
}

double Verifier::estimateError(Model& candidate, const VerifyOptions& options) const try {
  using namespace verification;
  constexpr size_t kMostSamples = 8;
  if (!baseline_) return HUGE_VAL;
  const std::unique_ptr<Model> runnable = runnableCopyOf(candidate, changes_);
  const ModelPair models{reference_, runnable != nullptr ? *runnable : candidate,
                         *baseline_, options,
                         changes_,   Judge(options, reference_)};
  IsolatedSession session = options.runner.load(
      "running a trial", models.candidate,
      options.asDeployed ? IsolationOptions{.asDeployed = true} : plainLoadingOf(models));
  std::vector<Outcome> outcomes;
  for (size_t i = 0; i < std::min(models.sampleCount(), kMostSamples); ++i) {
    const NamedTensors feed = baseline_->samples.feed(i);
    outcomes.push_back(
        models.reconciled(feed, baseline_->outputs[i], models.runCandidate(session, feed)));
  }
  double largest = 0;
  for (const auto& [name, deviation] : models.judge.deviationsOf(outcomes))
    largest = std::max(largest, deviation.error());
  return largest;
} catch (const RuntimeRefusal&) {
  return HUGE_VAL;
}

Verdict compareModels(Model& reference, Model& candidate,
                      std::span<const std::filesystem::path> sampleFiles,
                      const VerifyOptions& options, IntendedChanges changes) {
  try {
    verification::requireSameInputs(reference.graph(), candidate.graph());
    if (changes.empty()) verification::requireSameOutputs(reference.graph(), candidate.graph());
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
  return Verifier(reference, sampleFiles, options, std::move(changes)).compare(candidate, options);
}

}  // namespace onnxopt
