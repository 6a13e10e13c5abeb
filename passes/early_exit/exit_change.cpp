#include "passes/early_exit/exit_change.h"

#include <fmt/format.h>

#include "ir/support/error.h"
#include "passes/early_exit/threshold_search.h"
#include "passes/measure/comparison.h"
#include "passes/verify/verify.h"

namespace onnxopt::early_exit {
namespace {

class ExitChange : public IntendedChange {
 public:
  ExitChange(const Ramps& ramps, ExitRule rule, std::vector<double> thresholds)
      : ramps_(ramps.names),
        givesProbabilities_(ramps.givesProbabilities),
        rule_(rule),
        thresholds_(std::move(thresholds)) {}

  /// Random inputs tend to leave at the first ramp or the last, so later samples leave halfway.
  void adjustSample(NamedTensors& feed, size_t index) const override {
    if (index == 0) return;
    constexpr double kSurelyExceeded = -1e30;
    std::vector<double> thresholds(ramps_.size(), asConfidence(rule_, kUnreachableConfidence));
    thresholds[(ramps_.size() - 1) / 2] = asConfidence(rule_, kSurelyExceeded);
    feed[kThresholdsInput] = Tensor::fromDoubles(DType::Float, {std::ssize(ramps_)}, thresholds);
  }

  void reconcile(const NamedTensors& feed, NamedTensors& expected, NamedTensors& actual,
                 std::vector<std::string>& notes) const override {
    const std::vector<TensorPtr> logits = takeRamps(expected);
    const Tensor& first = *logits[0];
    const Ints exits = exitsOf(logits, feed, actual, notes);
    const uint64_t rowBytes = exits.empty() ? 0 : first.byteSize() / exits.size();
    std::string chosen;
    for (size_t row = 0; row < exits.size(); ++row) {
      chosen += logits[exits[row]]->bytes(row * rowBytes, rowBytes)->view();
    }
    expected[kLogitsOutput] = Tensor::fromBytes(first.dtype(), first.dims(), std::move(chosen));
    expected[kIndexOutput] =
        Tensor::fromInts(DType::Int64, Ints(first.dims().begin(), first.dims().end() - 1), exits);
  }

 private:
  std::vector<TensorPtr> takeRamps(NamedTensors& outputs) const {
    std::vector<TensorPtr> logits;
    for (const std::string& name : ramps_) {
      logits.push_back(outputs.at(name));
      outputs.erase(name);
      if (logits.back()->dims() != logits[0]->dims()) {
        throw Error(fmt::format("the ramps {} and {} have different shapes", quote(ramps_[0]),
                                quote(name)));
      }
    }
    return logits;
  }

  std::vector<double> confidencesFor(const NamedTensors& feed, double shift) const {
    const auto fed = feed.find(kThresholdsInput);
    std::vector<double> confidences =
        fed != feed.end() ? fed->second->toDoubles().value() : thresholds_;
    for (double& confidence : confidences) confidence = asConfidence(rule_, confidence) + shift;
    return confidences;
  }

  /// Where each row should leave. One that rounding may put on either side of a threshold follows
  /// the new model.
  Ints exitsOf(const std::vector<TensorPtr>& logits, const NamedTensors& feed,
               const NamedTensors& actual, std::vector<std::string>& notes) const {
    Scores scores(logits.size());
    for (size_t i = 0; i < logits.size(); ++i)
      appendScores(*logits[i], givesProbabilities_[i], rule_, scores[i]);
    const double slack = toleranceFor(logits[0]->dtype()).absolute;
    const std::vector<double> exact = confidencesFor(feed, 0);
    const std::vector<double> strict = confidencesFor(feed, slack);
    const std::vector<double> lenient = confidencesFor(feed, -slack);
    const auto isDefensible = [&](size_t row, size_t ramp) {
      return ramp <= exitOf(scores, row, strict) &&
             (ramp + 1 == scores.size() || scores[ramp][row].confidence > lenient[ramp]);
    };
    Ints exits = actual.at(kIndexOutput)->toInts().value();
    exits.resize(scores[0].size(), -1);
    size_t borderline = 0;
    for (size_t row = 0; row < exits.size(); ++row) {
      const auto ramp = static_cast<int64_t>(exitOf(scores, row, exact));
      if (ramp != exits[row] && isDefensible(row, static_cast<size_t>(exits[row]))) {
        ++borderline;
      } else {
        exits[row] = ramp;
      }
    }
    if (borderline > 0) {
      notes.push_back(
          fmt::format("rows within rounding of a threshold, checked at the ramp that they took: {}",
                      borderline));
    }
    return exits;
  }

  std::vector<std::string> ramps_;
  std::vector<bool> givesProbabilities_;
  ExitRule rule_;
  std::vector<double> thresholds_;
};

}  // namespace

std::shared_ptr<const IntendedChange> exitChange(const Ramps& ramps, ExitRule rule,
                                                 std::vector<double> thresholds) {
  return std::make_shared<ExitChange>(ramps, rule, std::move(thresholds));
}

}  // namespace onnxopt::early_exit
