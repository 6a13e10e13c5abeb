#include "passes/verify/verify.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/verify/deployment.h"
#include "passes/verify/divergence.h"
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

bool drawsRandomNumbers(const Node& node) {
  if (!node.is(op::Dropout) || node.input(2) == nullptr) return isRandom(node.op());
  const TensorPtr& training = node.input(2)->constant();
  return training == nullptr || training->uniformValue() != 0;
}

bool hasRandomNodes(const Model& model) {
  return anyNode(model.graph(), drawsRandomNumbers) ||
         std::ranges::any_of(model.functions, [](const Function& function) {
           return anyNode(*function.body, drawsRandomNumbers);
         });
}

/// "a=1, b=2"
std::string listOf(const DimensionSizes& sizes) {
  std::vector<std::string> items;
  for (const auto& [name, size] : sizes)
    items.push_back(fmt::format("{}={}", printable(name), size));
  return fmt::format("{}", fmt::join(items, ", "));
}

/// One comparison of two models. What keeps it from being made is thrown as an Error.
class Verification {
 public:
  Verification(const ModelPair& models, std::vector<Trial> trials, Verdict& verdict)
      : models_(models), trials_(std::move(trials)), verdict_(verdict) {}

  void run() {
    for (const std::string& name : outputNamesOf(models_.candidate.graph())) outputNamed(name);
    for (const Trial& trial : trials_) checkGivenSample(trial.sample);
    explaining("cannot run the original model", [&] { runReference(); });
    explaining("cannot run the new model", [&] { runCandidate(); });
    for (size_t i = 0; i < trials_.size(); ++i) {
      outcomes_.push_back(models_.reconciled(trials_[i].sample.feed, trials_[i].expected, given_[i],
                                             &verdict_.notes));
    }
    Sensitivity sensitivity(models_, trials_);
    std::vector<Finding> findings = models_.judge.findings(outcomes_);
    if (std::ranges::any_of(findings, isMismatch)) findings = secondOpinion(sensitivity);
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

  void checkGivenSample(const Sample& sample) {
    explaining(sample.description, [&] { checkSample(sample.feed, models_.reference); });
    for (const std::string& name : unreadArrays(sample.feed, models_.candidate)) {
      verdict_.warnings.push_back(
          fmt::format("{}: no input reads the array {}", sample.description, quote(name)));
    }
  }

  void runReference() {
    constexpr std::string_view kTask = "running the original";
    const bool drawsNumbers = hasRandomNodes(models_.reference);
    if (drawsNumbers) note("the model draws random numbers; both runs used the same seeds");
    const bool generates = trials_.empty();
    if (generates) {
      IsolatedSession session = models_.load(kTask, models_.reference);
      generateTrials(session);
    }
    for (const Trial& trial : trials_) verdict_.samples.push_back(trial.sample.description);
    // Discarded attempts have drawn numbers that the other model will not.
    if (generates && !drawsNumbers) return;
    IsolatedSession session = models_.load(kTask, models_.reference);
    for (Trial& trial : trials_) {
      trial.expected =
          explaining(trial.sample.description, [&] { return session.run(trial.sample.feed); });
    }
  }

  void generateTrials(IsolatedSession& session) {
    const SampleGenerator generator(models_.reference, models_.options.seed);
    for (size_t i = 0; i < SampleGenerator::kSamples; ++i) {
      trials_.push_back(searchSample(generator, i, session, [&](NamedTensors& feed) {
        for (const auto& change : models_.changes) change->adjustSample(feed, i);
      }));
    }
    const Sample& first = trials_.front().sample;
    const Sample& last = trials_.back().sample;
    DimensionSizes unvaried = first.sizes;
    std::erase_if(unvaried,
                  [&](const auto& each) { return last.sizes.at(each.first) != each.second; });
    if (!unvaried.empty()) note("tried at one size only: " + listOf(unvaried));
    if (first.shortfalls.empty() || last.shortfalls.empty()) return;
    note(fmt::format(
        "the samples are weak: an axis inside the graph shrinks to 1 below {}, and no larger "
        "sample ran",
        listOf(first.shortfalls)));
  }

  void runCandidate() {
    try {
      IsolatedSession session = models_.load("running the new model", models_.candidate);
      for (const Trial& trial : trials_) given_.push_back(session.run(trial.sample.feed));
    } catch (const RuntimeTimeout&) {
      throw;
    } catch (const RuntimeRefusal&) {
      verdict_.fault = Fault::Always;
      throw;
    }
  }

  /// The findings, once those are excused that the original's own sensitivity explains.
  std::vector<Finding> secondOpinion(Sensitivity& sensitivity) {
    const bool mayExcuse = models_.judge.usesDefaults();
    if (mayExcuse) sensitivity.addVariants(outcomes_, given_);
    std::vector<Finding> findings = models_.judge.findings(outcomes_);
    if (std::ranges::none_of(findings, isMismatch)) {
      note("the tolerance was widened by what rounding does to the original's own outputs");
    }
    // With reduced precision every value differs.
    if (models_.options.maxRelativeError) return findings;
    for (size_t sample = 0; sample < trials_.size(); ++sample) {
      std::vector<std::string> wrong;
      bool isChaotic = mayExcuse;
      for (const Finding& finding : findings) {
        if (finding.sample != sample || !isMismatch(finding)) continue;
        wrong.push_back(finding.tensor);
        isChaotic = isChaotic && std::isfinite(finding.difference.largestError) &&
                    sensitivity.isChaotic(finding.tensor, outcomes_);
      }
      if (wrong.empty()) continue;
      if (!isRounding(trials_[sample].sample.feed, wrong, isChaotic)) break;
      for (Finding& finding : findings) {
        if (finding.sample == sample) finding.difference.mismatch.clear();
      }
    }
    return findings;
  }

  /// Records the first difference if it is not.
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
    verdict_.fault = Fault::Always;
    // A pass that changes results may have said why this output differs.
    const auto reason =
        std::find_if(verdict_.notes.rbegin(), verdict_.notes.rend(),
                     [&](const std::string& note) { return note.find(name) != std::string::npos; });
    if (reason != verdict_.notes.rend()) verdict_.failure += "; " + *reason;
  }

  void recordDeviations() {
    if (!models_.options.maxRelativeError) return;
    for (const auto& [name, deviation] : deviationsOf(outcomes_)) {
      const auto tensor = outcomes_.front().expected.find(name);
      if (tensor == outcomes_.front().expected.end() || !isFloat(tensor->second->dtype())) continue;
      OutputComparison& output = outputOf(name);
      output.relativeError = std::max(output.relativeError.value_or(0), deviation.relativeError());
      output.cosine = std::min(output.cosine.value_or(1), deviation.cosine());
      if (mentions(name, "logit")) output.top1Agreement = deviation.top1Agreement();
    }
  }

  void noteTolerance() {
    const VerifyOptions& options = models_.options;
    const DType half = models_.judge.halfPrecision();
    if (options.maxRelativeError) {
      note(fmt::format("each output may have a relative error of {:g}", *options.maxRelativeError));
    } else if (half != DType::Undefined && (!options.rtol || !options.atol)) {
      note(fmt::format("the model computes in {}, so that type's tolerance applies", nameOf(half)));
    }
  }

  /// A match shows nothing where there is nothing but NaN.
  void requireNumbers() {
    if (verdict_.outputs.empty()) throw Error("the models have no outputs to compare");
    std::set<std::string> sawNumbers;
    std::set<std::string> sawOnlyNaN;
    for (const Outcome& outcome : outcomes_) {
      for (const auto& [name, tensor] : outcome.expected) {
        (isAllNaN(*tensor) ? sawOnlyNaN : sawNumbers).insert(outputOf(name).name);
      }
    }
    if (sawNumbers.empty() && !sawOnlyNaN.empty()) {
      throw Error("both models give nothing but NaN, which shows nothing; try other --inputs");
    }
    for (const std::string& name : sawOnlyNaN) {
      if (sawNumbers.contains(name)) continue;
      note(fmt::format("output '{}' was NaN throughout, in both models", name));
    }
  }

  void recordDeployment(Sensitivity& sensitivity) {
    const auto [failure, excuse] = checkAsDeployed(models_, trials_, sensitivity, chaotic_);
    if (!excuse.empty()) note("not all was judged with ONNX Runtime's optimizations on: " + excuse);
    if (failure.empty()) return;
    verdict_.failure = "with ONNX Runtime's optimizations on, " + failure;
    verdict_.fault = Fault::AsDeployed;
  }

  const ModelPair& models_;
  std::vector<Trial> trials_;
  Verdict& verdict_;
  /// What the new model gave for each trial, as it was and as it is compared.
  std::vector<NamedTensors> given_;
  std::vector<Outcome> outcomes_;
  /// The tensors that only a comparison in stretches could pass.
  std::set<std::string> chaotic_;
  /// Where each output is in the verdict.
  std::map<std::string, size_t> positions_;
};

/// What to run in place of `candidate`, or null.
std::unique_ptr<Model> runnableCopyOf(const Model& candidate, IntendedChanges changes) {
  std::unique_ptr<Model> runnable;
  for (const auto& change : changes) {
    if (auto copy = change->runnableCopy(runnable != nullptr ? *runnable : candidate)) {
      runnable = std::move(copy);
    }
  }
  return runnable;
}

}  // namespace
}  // namespace onnxopt::verification

namespace onnxopt {

Verdict compareModels(Model& reference, Model& candidate,
                      std::span<const std::filesystem::path> sampleFiles,
                      const VerifyOptions& options,
                      std::span<const std::shared_ptr<const IntendedChange>> changes) {
  using namespace verification;
  std::vector<Trial> trials;
  for (const std::filesystem::path& file : sampleFiles) {
    trials.push_back({{loadSample(file, reference), printable(file.string())}});
  }
  Verdict verdict;
  try {
    requireSameInputs(reference.graph(), candidate.graph());
    if (changes.empty()) requireSameOutputs(reference.graph(), candidate.graph());
    for (const auto& change : changes) change->prepareReference(reference);
    const std::unique_ptr<Model> runnable = runnableCopyOf(candidate, changes);
    const ModelPair models{reference, runnable != nullptr ? *runnable : candidate, options, changes,
                           Judge(options, reference)};
    Verification(models, std::move(trials), verdict).run();
  } catch (const Error& error) {
    verdict.failure = error.what();
    verdict.outputs.clear();
  }
  return verdict;
}

}  // namespace onnxopt
