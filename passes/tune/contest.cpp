#include "passes/tune/contest.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/structure.h"
#include "passes/padding/padding.h"
#include "passes/pipeline/run_checker.h"
#include "passes/surgery/fixed_inputs.h"

namespace onnxopt::tune {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<Model> editedCopy(const Model& model, const surgery::InterfaceEdits& edits,
                                  const fs::path& spillFolder, bool& isEdited) {
  auto copy = cloneModel(model);
  copy->spillFolder = spillFolder;
  IntendedChanges ignored;
  isEdited = !surgery::applyInterfaceEdits(*copy, edits, ignored).empty();
  sortTopologically(copy->graph());
  return copy;
}

std::unique_ptr<Model> sizedCopy(const Model& model, const surgery::InterfaceEdits& sizes) {
  auto copy = cloneModel(model);
  std::vector<std::string> ignored;
  surgery::fixInputs(*copy, sizes, ignored);
  return copy;
}

}  // namespace

struct Contest::Candidate {
  Candidate() = default;
  Candidate(const Candidate&) = delete;
  Candidate& operator=(const Candidate&) = delete;
  ~Candidate() {
    std::error_code ignored;
    if (file.empty()) return;
    fs::remove(file, ignored);
    fs::remove(file.string() + ".data", ignored);
  }

  /// Its place in TuneResult::trials.
  size_t row = 0;
  /// A temporary copy.
  fs::path file;
  std::unique_ptr<Worker> worker;
  Build build;
  std::unique_ptr<Model> model;
  std::unique_ptr<IsolatedSession> session;
};

Contest::Contest(std::unique_ptr<Model>& model, const fs::path& output, const TuneOptions& options)
    : model_(model),
      output_(output),
      options_(options),
      folder_(nearestExistingParent(output)),
      runner_(runnerOf(options.given.passes)),
      reference_(editedCopy(*model, options.given.edits, folder_.path(), isEdited_)),
      sized_(sizedCopy(*reference_, options.sampleSizes)),
      samples_(options.given.passes.sampleFiles, *reference_),
      check_(*reference_, *sized_, options.given),
      mayEnd_(allowsOriginal(*model, options.given)) {
  runner_.progress = [this](std::string_view task, uint64_t, uint64_t) { tick(task); };
  result_.trials.push_back(
      {.outcome = Outcome::Original, .speedup = 1, .error = 0, .bytes = storedBytes(*model)});
}

Contest::~Contest() = default;

void Contest::tick(std::string_view task) {
  if (options_.progress) options_.progress(fmt::format("{}: {}", activity_, task), spent());
  if (!mayEnd_ || (!Interruption::hasHappened() && spent() < options_.seconds)) return;
  result_.ending = Interruption::hasHappened() ? Ending::Interrupted : Ending::OutOfTime;
  throw SearchEnded();
}

void Contest::deploy(Candidate& candidate) {
  // A model that hangs must not outlast the search by much.
  constexpr double kGraceSeconds = 10;
  measure::Runner runner = runner_;
  if (mayEnd_) {
    const double left = std::max(options_.seconds - spent(), 0.0);
    runner.timeoutSeconds = std::min(runner.timeoutSeconds, std::ceil(left + kGraceSeconds));
  }
  candidate.session.reset();
  if (candidate.model == nullptr) candidate.model = loadModel(candidate.file);
  candidate.session = runner.deploy("loading", *candidate.model);
}

void Contest::deployOriginal() try {
  original_ = std::make_unique<Candidate>();
  std::unique_ptr<Model> runnable = padding::copyWithoutMarkers(*reference_);
  if (runnable == nullptr && isEdited_) runnable = cloneModel(*reference_);
  if (runnable == nullptr) {
    original_->model = cloneModel(*model_);
  } else {
    original_->file = folder_.path() / "original.onnx";
    saveModel(*runnable, original_->file);
  }
  deploy(*original_);
  if (samples_.empty()) {
    std::string warning = measure::addGeneratedSample(*sized_, *original_->session, samples_);
    if (!warning.empty()) result_.warnings.push_back(std::move(warning));
  }
  constexpr double kComparisons = 16;
  constexpr double kLongestComparison = 30;
  timer_.emplace(*original_->session, samples_, comparisonOf(options_.given).ports,
                 std::min(options_.seconds / kComparisons, kLongestComparison), runner_);
} catch (const RuntimeRefusal& refusal) {
  // The end of the search may be what has cut the run short.
  tick("loading");
  throw Error(fmt::format("cannot time the original model: {}", refusal.what()));
}

void Contest::noteSamples() {
  if (options_.given.passes.sampleFiles.empty()) {
    note("Timed on a generated sample. With --inputs, tune also tries what depends on the data");
  } else {
    note(fmt::format("Samples that were timed: {} of {}", timer_->sampleCount(), samples_.size()));
  }
}

std::unique_ptr<Contest::Candidate> Contest::make(const Flags& flags, bool isWritten) {
  const OptimizeOptions options = options_.optionsWith(flags);
  if (isWritten) check_.record(options.passes.precision.type.has_value(), runner_);
  auto candidate = std::make_unique<Candidate>();
  if (isWritten) candidate->file = folder_.path() / fmt::format("{}.onnx", ++files_);
  candidate->worker = std::make_unique<Worker>(model_, output_, options, check_, runner_.progress);
  candidate->build = candidate->worker->build(candidate->file);
  return candidate;
}

Speed Contest::raceBest(Candidate& challenger) {
  // Two loadings of one model can differ by several percent, so a small gain has to show twice.
  constexpr double kSureGain = 1.08;
  deploy(challenger);
  const Speed speed = timer_->compare(*best_->session, *challenger.session);
  if (!speed.isGain() || speed.speedup >= kSureGain) return speed;
  deploy(*best_);
  deploy(challenger);
  return timer_->compare(*best_->session, *challenger.session);
}

// The product of the gains so far would flatter the winner, as each was picked for being large.
void Contest::crown(std::unique_ptr<Candidate> candidate) {
  result_.isBeyondNoise = best_ != nullptr;
  best_ = std::move(candidate);
  mayEnd_ = true;
  Trial& trial = result_.trials[best_->row];
  trial.outcome = Outcome::Kept;
  const Speed speed = timer_->compare(*original_->session, *best_->session);
  trial.speedup = speed.speedup;
  trial.latencySeconds = speed.latencySeconds;
  result_.trials.front().latencySeconds = speed.latencySeconds * speed.speedup;
  result_.isBeyondNoise = speed.isBeyondNoise;
}

/// Leaves a row in the table, unless the candidate is the best one over again.
Accuracy Contest::attempt(const Step& step, const Flags& flags) {
  activity_ = step.name;
  tick("starting");
  Trial& trial = result_.trials.emplace_back(flags);
  const auto reject = [&](Outcome outcome, std::string reason) {
    trial.outcome = outcome;
    trial.reason = std::move(reason);
  };
  try {
    std::unique_ptr<Candidate> candidate = make(flags);
    candidate->row = result_.trials.size() - 1;
    const Build& build = candidate->build;
    trial.bytes = build.bytes;
    if (best_ == nullptr) {
      deploy(*candidate);
    } else if (build.operators == best_->build.operators &&
               !step.flags.contains("exit-agreement") && step.consequence.empty()) {
      result_.trials.pop_back();
      if (step.flags.contains("precision"))
        note(fmt::format("No layer would gain from {} within the bound", step.name));
      return {};
    } else {
      const Speed speed = raceBest(*candidate);
      trial.speedup = speed.speedup * result_.trials[best_->row].speedup.value();
      trial.latencySeconds = speed.latencySeconds;
      if (!speed.isGain()) {
        losingSpeed_ = speed.speedup;
        reject(speed.isLoss() ? Outcome::Slower : Outcome::NoGain, {});
        return {};
      }
    }
    const bool addsZeros =
        flags.contains("padding-mask") && build.counts.contains(padding::kZeroedOutputs);
    if (addsZeros || !step.consequence.empty()) {
      reject(Outcome::NeedsConsent,
             addsZeros ? "per-token outputs become zero at padding" : step.consequence);
      return {};
    }
    const Accuracy accuracy = candidate->worker->judge();
    trial.error = accuracy.error;
    if (!accuracy.failure.empty()) {
      reject(Outcome::Wrong, accuracy.failure);
      return accuracy;
    }
    if (best_ == nullptr) check_.setScoreWithoutExits(accuracy.score);
    crown(std::move(candidate));
  } catch (const NotVerified& error) {
    reject(Outcome::Wrong, error.what());
  } catch (const UsageError& error) {
    if (best_ == nullptr) throw;
    reject(Outcome::Failed, error.what());
  } catch (const Error& error) {
    tick("failed");
    if (trial.outcome == Outcome::Kept) {
      result_.warnings.push_back(fmt::format("the search ended early: {}", error.what()));
      throw SearchEnded();
    }
    reject(Outcome::Failed, error.what());
  }
  return {};
}

void Contest::attemptUntilRight(const Step& step, Flags flags) {
  constexpr int kMostAttempts = 4;
  for (int i = 0; i < kMostAttempts; ++i) {
    const Accuracy accuracy = attempt(step, flags);
    if (accuracy.failure.empty()) return;
    const std::optional<Flags> stricter =
        tightened(flags, options_.optionsWith(flags).passes, options_.given.passes, accuracy);
    if (!stricter) return;
    flags = *stricter;
  }
}

bool Contest::open() {
  const Flags flags = firstFlags(options_.given.passes, holdsOut());
  deployOriginal();
  noteSamples();
  attemptUntilRight({"the default passes", {}}, flags);
  if (best_ != nullptr) return true;
  result_.warnings.push_back(fmt::format(
      "nothing else was tried, as the default passes did not work: {}; the plain command with "
      "--verify names a rule that is at fault, for --skip-passes",
      result_.trials.back().reason));
  return false;
}

const Flags& Contest::bestFlags() const { return result_.trials[best_->row].flags; }

const Counts& Contest::bestCounts() const { return best_->build.counts; }

Counts Contest::countsWith(const Step& step) try {
  activity_ = step.name;
  return make(withStep(bestFlags(), step.flags), /*isWritten=*/false)->build.counts;
} catch (const Error& error) {
  result_.trials.push_back({withStep(bestFlags(), step.flags), Outcome::Failed, error.what()});
  return {};
}

std::optional<double> Contest::challenge(const Step& step, const Flags& base) {
  losingSpeed_.reset();
  attemptUntilRight(step, withStep(base, step.flags));
  return losingSpeed_;
}

TuneResult Contest::finish() {
  // A loss beyond this counts even where noise hides it from a sign test.
  constexpr double kLeastSpeedup = 0.98;
  mayEnd_ = false;
  activity_ = "the winner";
  const std::optional<double> speedup =
      best_ != nullptr ? result_.trials[best_->row].speedup : std::nullopt;
  const bool isSlower = speedup && *speedup < (result_.isBeyondNoise ? 1 : kLeastSpeedup);
  if (allowsOriginal(*model_, options_.given) && (!speedup || isSlower)) {
    if (isSlower) result_.trials[best_->row].outcome = Outcome::Slower;
    result_.trials.front().flags = {{"passes", {"none"}}};
    result_.isBeyondNoise = false;
    best_ = make(result_.trials.front().flags, /*isWritten=*/false);
  } else if (best_ == nullptr) {
    const Trial& last = result_.trials.back();
    const std::string message = "the options that were given do not work: " + last.reason;
    if (last.outcome == Outcome::Failed) throw Error(message);
    throw NotVerified(message, {.input = model_->sourcePath,
                                .output = output_,
                                .verdict = Verdict{.failure = last.reason}});
  } else if (isSlower) {
    result_.warnings.emplace_back("the options that were given make it slower than the original");
  }
  result_.winner = best_->row;
  for (std::string& warning : best_->worker->save()) result_.warnings.push_back(std::move(warning));
  result_.seconds = spent();
  return result_;
}

}  // namespace onnxopt::tune
