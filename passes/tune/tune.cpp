#include "passes/tune/tune.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/shape/input_shapes.h"
#include "ir/structure.h"
#include "passes/surgery/expose_shapes.h"
#include "passes/tune/contest.h"

// The order of the search. It is greedy: each step builds on the best candidate so far. Exact steps
// come first, as a later one would have to repeat the slow conversion of a lossy one.

namespace onnxopt::tune {
namespace {

std::unique_ptr<Model> withTypes(const Model& model) {
  auto copy = cloneModel(model);
  assumeEqualNamesAreEqual(*copy);
  surgery::inlineAndInfer(*copy);
  sortTopologically(copy->graph());
  return copy;
}

class Search {
 public:
  Search(Contest& contest, const TuneOptions& options)
      : contest_(contest),
        given_(options.given),
        typed_(withTypes(contest.reference())),
        exits_(exitSteps(given_.passes, contest.holdsOut())),
        precisions_(precisionSteps(given_.passes, contest.samples(), contest.holdsOut(),
                                   given_.opset ? std::nullopt : std::optional(typed_->opset()))),
        // Lossy steps gain most, so small exact ones must leave them time.
        smallStepsEnd_(exits_.empty() && precisions_.empty() ? HUGE_VAL : options.seconds / 3) {}

  void run() {
    for (const Step& step : structuralSteps(*typed_, given_)) tryOnBest(step);
    const Flags plain = contest_.bestFlags();
    tryOptionalRules();
    for (const Step& step : omissionSteps(contest_.bestCounts())) trySmall(step);
    for (const Step& step : interfaceSteps(*typed_, given_, contest_.samples())) trySmall(step);
    const bool hasOtherRules = contest_.bestFlags() != plain;
    noteJudging();
    for (const Step& step : exits_) tryOnBest(step);
    tryPrecisions(hasOtherRules && exits_.empty() ? &plain : nullptr);
  }

 private:
  std::optional<double> tryOnBest(const Step& step) {
    return contest_.challenge(step, contest_.bestFlags());
  }

  bool hasTimeForSmallSteps() {
    if (contest_.spent() < smallStepsEnd_) return true;
    if (smallStepsEnd_ > 0)
      contest_.note("Some exact candidates were left out, to leave time for the lossy ones");
    smallStepsEnd_ = 0;
    return false;
  }

  std::optional<double> trySmall(const Step& step) {
    return hasTimeForSmallSteps() ? tryOnBest(step) : std::nullopt;
  }

  /// One run with all of them shows which apply. Those that each gain too little to tell get
  /// another chance together.
  void tryOptionalRules() {
    if (!hasTimeForSmallSteps()) return;
    const std::vector<std::string> rules = optionalRules(given_.passes);
    const Counts counts = contest_.countsWith({"optional rules", {{"enable-rules", rules}}});
    std::vector<std::string> promising;
    for (const std::string& rule : rules) {
      if (counts.contains(rule) && trySmall({rule, {{"enable-rules", {rule}}}}) > 1)
        promising.push_back(rule);
    }
    if (promising.size() > 1) trySmall({"several rules", {{"enable-rules", promising}}});
  }

  /// A choice of rules that pays in float need not in integers, so `plain` flags get a turn too.
  void tryPrecisions(const Flags* plain) {
    const Flags base = contest_.bestFlags();
    for (const Step& step : precisions_) contest_.challenge(step, base);
    if (plain == nullptr) return;
    for (const Step& step : precisions_) contest_.challenge(step, *plain);
  }

  void noteJudging() {
    const PassOptions& passes = given_.passes;
    if (!passes.precision.maxError || !allowsLoss(passes)) return;
    if (contest_.holdsOut()) {
      contest_.note(fmt::format(
          "Errors are those on one in {} of the sample files, which calibration did not see",
          kHoldOutPeriod));
    } else if (!passes.sampleFiles.empty()) {
      contest_.note(
          fmt::format("Errors are those on the samples that calibration saw. From {} files on, "
                      "some are held out",
                      2 * kHoldOutPeriod));
    } else if (precisions_.empty() && !passes.precision.type) {
      contest_.note("No lower precision was tried, as --max-error needs real samples in --inputs");
    }
  }

  Contest& contest_;
  const OptimizeOptions& given_;
  std::unique_ptr<Model> typed_;
  std::vector<Step> exits_;
  std::vector<Step> precisions_;
  double smallStepsEnd_;
};

void searchWhileAllowed(Contest& contest, const TuneOptions& options) try {
  if (contest.open()) Search(contest, options).run();
} catch (const SearchEnded&) {
  return;
}

}  // namespace

TuneResult tuneModel(std::unique_ptr<Model>& model, const std::filesystem::path& output,
                     const TuneOptions& options) {
  Contest contest(model, output, options);
  searchWhileAllowed(contest, options);
  return contest.finish();
}

}  // namespace onnxopt::tune
