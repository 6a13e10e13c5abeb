#include "passes/pipeline/run_checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "ir/clone.h"
#include "ir/io/text/parser.h"
#include "passes/framework/pass_manager.h"
#include "passes/measure/metric.h"
#include "passes/pipeline/registry.h"
#include "passes/precision/precision.h"
#include "passes/verify/bisection.h"

namespace onnxopt {
namespace {

/// The rules that fired, and the passes that changed something by other means. A rule that only
/// clears the way for the faulty one would do as well, so the likelier come first: the user's own,
/// and then the rare.
verification::Names suspectsIn(const PassReport& report) {
  std::vector<std::tuple<bool, size_t, std::string>> ranked;
  for (const PassRecord& record : report.passes) {
    const bool isOurs =
        std::ranges::find(allPasses(), record.name, &Pass::name)->stage != Stage::Surgery;
    size_t byRules = 0;
    for (const auto& [rule, count] : record.rules) {
      if (count > 0) ranked.emplace_back(isOurs, count, rule);
      byRules += count;
    }
    if (record.changes > byRules) ranked.emplace_back(true, SIZE_MAX, record.name);
  }
  std::ranges::sort(ranked);
  verification::Names names;
  for (const auto& [isOurs, count, name] : ranked) names.push_back(name);
  return names;
}

/// Whether code that is written for the result may be unable to use the input file.
bool changesInterface(const OptimizeOptions& options) {
  const surgery::InterfaceEdits& edits = options.edits;
  return !edits.keepOutputs.empty() || !edits.cutInputs.empty() || !edits.inputValues.empty() ||
         !edits.freeDimensions.empty() || !edits.inputTypes.empty() || !edits.outputTypes.empty() ||
         !edits.newNames.empty() || !options.passes.outputSlices.empty() ||
         !options.passes.earlyExit.ramps.empty();
}

PassOptions withoutPrecision(PassOptions passes) {
  passes.precision = {};
  return passes;
}

}  // namespace

VerifyOptions comparisonOf(const OptimizeOptions& options) {
  VerifyOptions comparison = verifyOptionsOf(options.passes, options.comparison);
  const surgery::InterfaceEdits& edits = options.edits;
  comparison.ports = {edits.newNames, edits.inputTypes, edits.outputTypes};
  return comparison;
}

RunChecker::RunChecker(std::shared_ptr<const Model> original, std::shared_ptr<const Model> start,
                       IntendedChanges editChecks, OptimizeOptions options)
    : original_(std::move(original)),
      start_(std::move(start)),
      editChecks_(std::move(editChecks)),
      options_(std::move(options)),
      comparison_(comparisonOf(options_)) {}

const Verifier& RunChecker::verifierFor(const PassReport& report) {
  if (verifier_ && verifiedChanges_ == report.intendedChanges) return *verifier_;
  verifier_.reset();
  reference_ = cloneModel(*original_);
  verifiedChanges_ = report.intendedChanges;
  VerifyOptions comparison = comparison_;
  if (options_.passes.precision.type) comparison.maxRelativeError = HUGE_VAL;
  return verifier_.emplace(*reference_, options_.passes.sampleFiles, comparison, verifiedChanges_);
}

std::unique_ptr<Model> RunChecker::finished(const Model& trial) const {
  std::vector<const Pass*> schedule = scheduleOf(options_.passes);
  schedule.erase(schedule.begin(),
                 std::ranges::find(schedule, precision::pass().name, &Pass::name) + 1);
  PassOptions quiet = options_.passes;
  quiet.debug = false;
  auto model = cloneModel(trial);
  runSchedule(*model, schedule, quiet);
  surgery::applyFinalEdits(*model, options_.edits);
  return model;
}

std::unique_ptr<Model> RunChecker::rerun(PassOptions passes, PassReport& report) const {
  passes.debug = false;
  passes.progress = {};
  auto model = cloneModel(*start_);
  report = runPasses(*model, passes);
  surgery::applyFinalEdits(*model, options_.edits);
  return model;
}

const measure::SampleSet* RunChecker::samples(const PassReport& report) {
  return verifierFor(report).samples();
}

VerifyOptions RunChecker::trialOptions(double maxError) const {
  VerifyOptions comparison = comparison_;
  comparison.maxRelativeError = maxError;
  comparison.runner.progress = {};
  return comparison;
}

Verdict RunChecker::compare(const Model& trial, const PassReport& report, double maxError) {
  trialBound_ = maxError;
  return verifierFor(report).compare(*finished(trial), trialOptions(maxError));
}

double RunChecker::estimateErrorOf(const Model& trial, const PassReport& report) {
  VerifyOptions comparison = trialOptions(HUGE_VAL);
  // Integer kernels are formed only as deployed, and halves are rounded only otherwise.
  comparison.asDeployed = options_.passes.precision.type != Precision::Float16;
  return verifierFor(report).estimateError(*finished(trial), comparison);
}

double RunChecker::originalScore() {
  if (originalScore_) return *originalScore_;
  const std::vector<std::string>& metric = options_.passes.precision.metric;
  const std::filesystem::path& input = original_->sourcePath;
  comparison_.runner.report("scoring the original", 0, 0);
  if (changesInterface(options_) || input.empty() || io::isTextPath(input)) {
    PassReport ignored;
    originalScore_ =
        measure::scoreModel(metric, *rerun(withoutPrecision(options_.passes), ignored));
  } else {
    originalScore_ = measure::scoreFile(metric, input);
  }
  if (std::isfinite(*originalScore_)) return *originalScore_;
  throw Error(fmt::format("--metric: the original's score is {}", *originalScore_));
}

double RunChecker::scoreDropOf(const Model& trial) {
  const double before = originalScore();
  const double after = measure::scoreModel(options_.passes.precision.metric, *finished(trial));
  return std::isnan(after) ? HUGE_VAL : before - after;
}

/// Why the score of `result` is not good enough, or empty.
std::string RunChecker::checkScore(Model& result, PassReport& report) {
  const PrecisionOptions& precision = options_.passes.precision;
  const double before = originalScore();
  comparison_.runner.report("scoring the result", 0, 0);
  const double after = measure::scoreModel(precision.metric, *cloneModel(result));
  report.figures["metric_before"] = before;
  report.figures["metric_after"] = after;
  report.notes.push_back(fmt::format("Score by --metric: {:g}, and {:g} before", after, before));
  if (before - after <= precision.maxDrop) return {};
  return fmt::format("its score is {:g}, more than --max-drop {:g} below the original's {:g}",
                     after, precision.maxDrop, before);
}

// Rounding hides which rule is wrong, so the search goes without it and with exact comparisons.
std::vector<std::string> RunChecker::rulesAtFault(const PassReport& report) {
  VerifyOptions exact = comparison_;
  exact.locates = false;
  exact.runner.progress = [&](std::string_view task, uint64_t done, uint64_t total) {
    comparison_.runner.report(fmt::format("finding the rule at fault: {}", task), done, total);
  };
  const auto isRightWithout = [&](const verification::Names& skipped) {
    PassOptions fewer = withoutPrecision(options_.passes);
    fewer.skip.insert(fewer.skip.end(), skipped.begin(), skipped.end());
    try {
      PassReport again;
      const auto model = rerun(fewer, again);
      return verifierFor(again).compare(*model, exact).passed;
    } catch (const Error&) {
      return false;  // A pass that was asked for by name needs one of these rules.
    }
  };
  if (options_.passes.precision.type && isRightWithout({})) return {};
  return verification::bisect(suspectsIn(report), isRightWithout);
}

Verdict RunChecker::verify(Model& result, const PassReport& report) {
  std::vector<std::string> editNotes;
  if (options_.verify && !editChecks_.empty()) {
    Verdict edits =
        compareModels(*cloneModel(*original_), *cloneModel(*original_), options_.passes.sampleFiles,
                      verifyOptionsOf(options_.passes, options_.comparison), editChecks_);
    if (!edits.passed) return edits;
    editNotes = std::move(edits.notes);
  }
  VerifyOptions comparison = comparison_;
  if (options_.passes.precision.type && !comparison.rtol && !comparison.atol)
    comparison.maxRelativeError =
        trialBound_.value_or(precision::errorBoundOf(options_.passes.precision));
  Verdict verdict = verifierFor(report).compare(result, comparison);
  for (std::string& note : editNotes) {
    if (std::ranges::count(verdict.notes, note) == 0) verdict.notes.push_back(std::move(note));
  }
  if (verdict.failureMode != FailureMode::NoneFound) {
    verdict.skipPasses = rulesAtFault(report);
  } else if (!verdict.passed && !options_.verify && !options_.passes.precision.maxError) {
    verdict.failure += "; --verify=false converts without running the model";
  }
  return verdict;
}

std::optional<Verdict> RunChecker::check(Model& result, PassReport& report) {
  std::optional<Verdict> verdict;
  if (options_.verify || trialBound_) {
    verdict = verify(result, report);
    for (const std::string& line : verdict->warnings) report.warnings.push_back(line);
  }
  if (options_.passes.precision.metric.empty() || (verdict && !verdict->passed)) return verdict;
  if (std::string failure = checkScore(result, report); !failure.empty()) {
    if (!verdict) verdict.emplace();
    verdict->passed = false;
    verdict->failure = std::move(failure);
  }
  return verdict;
}

}  // namespace onnxopt
