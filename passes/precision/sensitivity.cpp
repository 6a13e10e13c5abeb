#include "passes/precision/sensitivity.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

// The rounding errors of layers are nearly independent, so their squares add up. A few layers
// usually hold most of the sum, and halving the group with the largest error finds each of them.

namespace onnxopt::precision {
namespace {

using Layers = std::vector<size_t>;

size_t bisectionStepsFor(size_t layers) { return std::bit_width(layers); }

/// Enough to single out four layers that lie far apart.
size_t mostHalvingsFor(size_t layers) { return 4 * bisectionStepsFor(layers); }

class LayerSearch {
 public:
  LayerSearch(std::span<const uint64_t> costs, double bound, const ErrorWith& errorWith)
      : costs_(costs), bound_(bound), errorWith_(errorWith) {}

  KeptLayers run() const {
    Layers order(costs_.size());
    std::iota(order.begin(), order.end(), 0);
    const double error = errorWith_(order, Trial::Candidate);
    if (error <= bound_) return {.error = error};
    order = ranked({order, error});
    KeptLayers best = *shortestPrefix(order, order.size());

    // The last layer to be kept may be huge, where a few small ones would do in its place.
    const auto last = order.begin() + std::ssize(best.layers) - 1;
    std::rotate(last, last + 1, order.end());
    size_t affordable = 0;
    for (uint64_t left = costOf(best.layers); costs_[order[affordable]] < left; ++affordable)
      left -= costs_[order[affordable]];
    if (affordable < best.layers.size()) return best;
    return shortestPrefix(order, affordable).value_or(best);
  }

 private:
  struct Group {
    Layers layers;
    double error;
  };

  uint64_t costOf(const Layers& layers) const {
    uint64_t cost = 0;
    for (const size_t layer : layers) cost += costs_[layer];
    return cost;
  }

  /// The layers by falling squared error per cost, as far as their groups tell.
  Layers ranked(Group all) const {
    std::vector<Group> groups{std::move(all)};
    const auto urgency = [](const Group& group) {
      return group.layers.size() > 1 ? group.error : 0;
    };
    for (size_t i = 0; i < mostHalvingsFor(costs_.size()); ++i) {
      Group& worst = *std::ranges::max_element(groups, {}, urgency);
      if (urgency(worst) == 0) break;
      const size_t half = worst.layers.size() / 2;
      Layers back(worst.layers.begin() + half, worst.layers.end());
      worst.layers.resize(half);
      worst.error = errorWith_(worst.layers, Trial::Probe);
      const double error = errorWith_(back, Trial::Probe);
      groups.push_back({std::move(back), error});
    }
    std::ranges::stable_sort(groups, std::greater(), [&](const Group& group) {
      return group.error * group.error / static_cast<double>(costOf(group.layers) + 1);
    });
    Layers order;
    for (Group& group : groups) {
      std::ranges::stable_sort(group.layers, {}, [&](size_t layer) { return costs_[layer]; });
      order.insert(order.end(), group.layers.begin(), group.layers.end());
    }
    return order;
  }

  /// The fewest of the first `most` layers that meet the bound, which none at all do not.
  std::optional<KeptLayers> shortestPrefix(const Layers& order, size_t most) const {
    const auto errorKeeping = [&](size_t count) {
      return count == order.size() ? 0
                                   : errorWith_(std::span(order).subspan(count), Trial::Candidate);
    };
    double error = errorKeeping(most);
    if (error > bound_) return std::nullopt;
    for (size_t tooFew = 0; tooFew + 1 < most;) {
      const size_t count = std::midpoint(tooFew, most);
      const double found = errorKeeping(count);
      if (found <= bound_) {
        most = count;
        error = found;
      } else {
        tooFew = count;
      }
    }
    return KeptLayers{{order.begin(), order.begin() + most}, error};
  }

  std::span<const uint64_t> costs_;
  double bound_;
  const ErrorWith& errorWith_;
};

}  // namespace

KeptLayers chooseKeptLayers(std::span<const uint64_t> costs, double bound,
                            const ErrorWith& errorWith) {
  return costs.empty() ? KeptLayers() : LayerSearch(costs, bound, errorWith).run();
}

size_t mostTrialsFor(size_t layers) {
  return 2 + (2 * mostHalvingsFor(layers)) + (2 * bisectionStepsFor(layers));
}

}  // namespace onnxopt::precision
