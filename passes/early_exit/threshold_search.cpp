#include "passes/early_exit/threshold_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

namespace onnxopt::early_exit {
namespace {

using Thresholds = std::vector<double>;

/// A threshold keeps this far from every sample, so that the runtime's rounding moves none across
/// it.
constexpr double kClearance = 1e-6;
constexpr int kMostSweeps = 8;
constexpr int kPricesTried = 24;

struct Outcome {
  double cost = 0;
  int64_t errors = 0;
};

/// One row at one ramp.
struct Candidate {
  double confidence;
  size_t ramp;
  size_t row;
};

/// The threshold that lets candidates 0 to `last` through and no others, if there is room for one.
std::optional<double> thresholdAfter(const std::vector<Candidate>& sorted, size_t last) {
  const double lowest = sorted[last].confidence;
  if (last + 1 == sorted.size()) return lowest - (100 * kClearance);
  const double gap = lowest - sorted[last + 1].confidence;
  return gap > 2 * kClearance ? std::optional(lowest - (gap / 2)) : std::nullopt;
}

void sortByConfidence(std::vector<Candidate>& candidates) {
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::confidence);
}

/// Coordinate descent under the limit on errors gets stuck once one ramp has spent them all. So it
/// starts from several points, each found with a price on errors in place of the limit.
class Search {
 public:
  Search(const Scores& scores, std::span<const double> costs, double agreement)
      : scores_(scores), costs_(costs), rows_(scores[0].size()), last_(scores.size() - 1) {
    const auto rows = static_cast<double>(rows_);
    mostErrors_ = static_cast<int64_t>(std::floor(((1 - agreement) * rows) + 1e-9));
    for (size_t ramp = 0; ramp < last_; ++ramp) {
      std::vector<Candidate>& candidates = byRamp_.emplace_back();
      for (size_t row = 0; row < rows_; ++row) {
        const double confidence = scores[ramp][row].confidence;
        if (!std::isnan(confidence)) candidates.push_back({confidence, ramp, row});
      }
      sortByConfidence(candidates);
    }
  }

  Thresholds run() const {
    const auto withinLimit = [&](Outcome o) {
      return std::pair(std::max(o.errors, mostErrors_), o.cost);
    };
    const Thresholds shared = bestSharedThreshold();
    Thresholds best = descend(shared, withinLimit);
    // The price is in rows' worth of work, from a hundredth of one up to all of them.
    const double growth = std::pow(100 * static_cast<double>(rows_), 1.0 / (kPricesTried - 1));
    for (int i = 0; i < kPricesTried; ++i) {
      const double price = costs_.back() / 100 * std::pow(growth, i);
      const auto priced = [&](Outcome o) {
        return o.cost + (price * static_cast<double>(o.errors));
      };
      for (const Thresholds& start : {shared, Thresholds(last_ + 1, kUnreachableConfidence)}) {
        Thresholds thresholds = descend(descend(start, priced), withinLimit);
        if (withinLimit(outcomeOf(thresholds)) < withinLimit(outcomeOf(best)))
          best = std::move(thresholds);
      }
    }
    return best;
  }

 private:
  /// Adds a row that leaves at `ramp`, or with a `sign` of -1 takes it away.
  void count(Outcome& outcome, size_t row, size_t ramp, int sign) const {
    outcome.cost += sign * costs_[ramp];
    if (scores_[ramp][row].label != scores_[last_][row].label) outcome.errors += sign;
  }

  Outcome outcomeOf(const Thresholds& thresholds) const {
    Outcome outcome;
    for (size_t row = 0; row < rows_; ++row)
      count(outcome, row, exitOf(scores_, row, thresholds), 1);
    return outcome;
  }

  Thresholds bestSharedThreshold() const {
    std::vector<Candidate> all;
    for (const auto& candidates : byRamp_)
      all.insert(all.end(), candidates.begin(), candidates.end());
    sortByConfidence(all);
    std::vector<size_t> exits(rows_, last_);
    double best = kUnreachableConfidence;
    Outcome outcome = outcomeOf(Thresholds(last_ + 1, best));
    for (size_t i = 0; i < all.size(); ++i) {
      size_t& exit = exits[all[i].row];
      count(outcome, all[i].row, exit, -1);
      exit = std::min(exit, all[i].ramp);
      count(outcome, all[i].row, exit, 1);
      if (outcome.errors <= mostErrors_) best = thresholdAfter(all, i).value_or(best);
    }
    return Thresholds(last_ + 1, best);
  }

  /// Sets one threshold after the other to what minimizes `loss`, until none moves.
  template <typename Loss>
  Thresholds descend(Thresholds thresholds, Loss loss) const {
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      const Thresholds before = thresholds;
      std::vector<size_t> reached(rows_);
      for (size_t row = 0; row < rows_; ++row) reached[row] = exitOf(scores_, row, thresholds);
      // Where each row would leave if it passed the ramp at hand.
      std::vector<size_t> fallback(rows_, last_);
      for (size_t ramp = last_; ramp-- > 0;) {
        thresholds[ramp] = bestThreshold(ramp, reached, fallback, loss);
        for (size_t row = 0; row < rows_; ++row) {
          if (scores_[ramp][row].confidence > thresholds[ramp]) fallback[row] = ramp;
        }
      }
      if (thresholds == before) break;
    }
    return thresholds;
  }

  /// Of equally good thresholds it takes the highest, which is the safest on new data.
  template <typename Loss>
  double bestThreshold(size_t ramp, const std::vector<size_t>& reached,
                       const std::vector<size_t>& fallback, Loss loss) const {
    Outcome outcome;
    for (size_t row = 0; row < rows_; ++row) {
      count(outcome, row, reached[row] < ramp ? reached[row] : fallback[row], 1);
    }
    double best = kUnreachableConfidence;
    auto least = loss(outcome);
    for (size_t i = 0; i < byRamp_[ramp].size(); ++i) {
      if (const size_t row = byRamp_[ramp][i].row; reached[row] >= ramp) {
        count(outcome, row, fallback[row], -1);
        count(outcome, row, ramp, 1);
      }
      if (const auto threshold = thresholdAfter(byRamp_[ramp], i);
          threshold && loss(outcome) < least) {
        best = *threshold;
        least = loss(outcome);
      }
    }
    return best;
  }

  const Scores& scores_;
  std::span<const double> costs_;
  size_t rows_;
  size_t last_;
  int64_t mostErrors_;
  /// For each ramp but the last, the rows by falling confidence.
  std::vector<std::vector<Candidate>> byRamp_;
};

}  // namespace

std::vector<double> searchThresholds(const Scores& scores, std::span<const double> costs,
                                     double agreement) {
  return Search(scores, costs, agreement).run();
}

}  // namespace onnxopt::early_exit
