#include "passes/early_exit/calibration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"
#include "passes/early_exit/data_flow.h"
#include "passes/early_exit/threshold_search.h"
#include "passes/framework/measuring.h"
#include "passes/padding/padding.h"

namespace onnxopt::early_exit {
namespace {

struct Samples {
  Scores scores;
  /// For each sample, the row that follows its last.
  std::vector<size_t> ends = {};
};

Samples scoreSamples(PassContext& context, const Ramps& ramps) {
  const std::unique_ptr<Model> unmarked = padding::copyWithoutMarkers(context.model);
  const measure::SampleSet feeds(context.options.sampleFiles, context.model);
  Samples samples{Scores(ramps.names.size())};
  Scores& scores = samples.scores;
  const auto addScores = [&](size_t sample, const NamedTensors& outputs) {
    for (size_t i = 0; i < scores.size(); ++i) {
      const Tensor& logits = *outputs.at(ramps.names[i]);
      if (logits.dims() != outputs.at(ramps.names[0])->dims()) {
        throw Error(fmt::format("{}: the ramps {} and {} have different shapes",
                                feeds.description(sample), quote(ramps.names[0]),
                                quote(ramps.names[i])));
      }
      appendScores(logits, ramps.givesProbabilities[i], *context.options.earlyExit.rule, scores[i]);
    }
    samples.ends.push_back(scores[0].size());
  };
  runnerOf(context.options)
      .sweep("measuring the ramps", unmarked != nullptr ? *unmarked : context.model, feeds,
             addScores);
  if (scores[0].empty()) throw Error("the samples hold no rows");
  return samples;
}

/// The work of leaving at each ramp. The other outputs are computed in any case.
std::vector<double> costsOf(Graph& graph, const Ramps& ramps) {
  std::vector<std::string> sorted = ramps.names;
  std::ranges::sort(sorted);
  std::vector<Value*> values;
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    if (!std::ranges::binary_search(sorted, graph.outputInfo(i).name)) {
      values.push_back(graph.output(i));
    }
  }
  values.insert(values.end(), ramps.values.begin(), ramps.values.end());
  const std::vector<double> totals = DataFlow(graph).cumulativeFlops(values);
  return {totals.end() - std::ssize(ramps.values), totals.end()};
}

std::string percent(double part, double whole) {
  return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : "-";
}

void reportExits(PassReport& report, const Ramps& ramps, const Scores& scores,
                 const std::vector<double>& costs, const std::vector<double>& confidences) {
  const auto rows = static_cast<double>(scores[0].size());
  std::vector<double> leaving(scores.size());
  std::vector<double> agreeing(scores.size());
  for (size_t row = 0; row < scores[0].size(); ++row) {
    const size_t ramp = exitOf(scores, row, confidences);
    ++leaving[ramp];
    if (scores[ramp][row].label == scores.back()[row].label) ++agreeing[ramp];
  }
  const double whole = costs.back();
  double agreed = 0;
  double saved = 0;
  report.notes.push_back(fmt::format("early-exit: where the {} sample rows leave", rows));
  report.notes.emplace_back("    rows   share  agreement  FLOPs saved  ramp");
  for (size_t ramp = 0; ramp < scores.size(); ++ramp) {
    report.notes.push_back(
        fmt::format("{:>8} {:>7} {:>10} {:>12}  {}", leaving[ramp], percent(leaving[ramp], rows),
                    percent(agreeing[ramp], leaving[ramp]), percent(whole - costs[ramp], whole),
                    printable(ramps.names[ramp])));
    agreed += agreeing[ramp];
    saved += leaving[ramp] * (whole - costs[ramp]);
  }
  report.notes.push_back(fmt::format("{:>8} {:>7} {:>10} {:>12}  all", rows, percent(rows, rows),
                                     percent(agreed, rows), percent(saved, rows * whole)));
  report.figures["exit_agreement"] = agreed / rows;
}

SampleSavings savingsOf(const Samples& samples, const std::vector<double>& costs,
                        const std::vector<double>& confidences) {
  SampleSavings savings;
  const double whole = costs.back() * static_cast<double>(samples.ends.back());
  if (whole <= 0) return savings;
  for (size_t row = 0; const size_t end : samples.ends) {
    const auto rows = static_cast<double>(end - row);
    size_t deepest = 0;
    for (; row < end; ++row) {
      const size_t ramp = exitOf(samples.scores, row, confidences);
      deepest = std::max(deepest, ramp);
      savings.byRow += (costs.back() - costs[ramp]) / whole;
    }
    savings.byBatch += rows * (costs.back() - costs[deepest]) / whole;
  }
  return savings;
}

/// Rounds to float, as the model does, and applies asConfidence to each.
std::vector<double> asConfidences(ExitRule rule, std::vector<double> values) {
  for (double& value : values) value = asConfidence(rule, static_cast<float>(value));
  return values;
}

}  // namespace

void checkRampOptions(const PassOptions& options) {
  const EarlyExitOptions& exit = options.earlyExit;
  const auto require = [](bool holds, const std::string& complaint) {
    if (!holds) throw UsageError(complaint);
  };
  if (exit.ramps.empty()) {
    return require(!exit.rule && exit.thresholds.empty() && !exit.agreement,
                   "--exit-rule, --exit-threshold and --exit-agreement need --exit-ramps");
  }
  require(exit.rule.has_value(), "--exit-ramps needs --exit-rule entropy or --exit-rule max-prob");
  require(exit.thresholds.empty() == exit.agreement.has_value(),
          "--exit-ramps needs either --exit-threshold or --exit-agreement");
  require(exit.thresholds.size() <= 1 || exit.thresholds.size() == exit.ramps.size(),
          fmt::format("--exit-threshold has {} values for {} ramps; give one, or one for each",
                      exit.thresholds.size(), exit.ramps.size()));
  require(std::ranges::none_of(exit.thresholds, [](double t) { return std::isnan(t); }),
          "--exit-threshold must not be NaN");
  if (!exit.agreement) return;
  require(*exit.agreement >= 0 && *exit.agreement <= 1,
          "--exit-agreement is a share between 0 and 1, such as 0.99");
  require(!options.sampleFiles.empty(), "--exit-agreement needs samples; give some with --inputs");
}

Calibration calibrate(PassContext& context, const Ramps& ramps) {
  const EarlyExitOptions& options = context.options.earlyExit;
  std::vector<double> thresholds = options.thresholds;
  if (thresholds.size() == 1) thresholds.assign(ramps.names.size(), options.thresholds[0]);
  if (context.options.sampleFiles.empty()) return {thresholds};

  Samples samples;
  try {
    samples = scoreSamples(context, ramps);
  } catch (const Error& error) {
    const std::string cause = fmt::format("cannot measure the ramps: {}", error.what());
    if (options.agreement) throw Error(cause);
    context.report.warnings.push_back(cause);
    return {thresholds};
  }
  const std::vector<double> costs = costsOf(context.model.graph(), ramps);
  if (options.agreement) {
    thresholds =
        asConfidences(*options.rule, searchThresholds(samples.scores, costs, *options.agreement));
    thresholds.back() = 0;
    context.report.notes.push_back(
        fmt::format("early-exit: chose --exit-threshold={}",
                    fmt::join(std::vector<float>(thresholds.begin(), thresholds.end()), ",")));
  }
  const std::vector<double> confidences = asConfidences(*options.rule, thresholds);
  reportExits(context.report, ramps, samples.scores, costs, confidences);
  return {thresholds, savingsOf(samples, costs, confidences)};
}

}  // namespace onnxopt::early_exit
