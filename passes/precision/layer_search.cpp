#include "passes/precision/layer_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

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
  LayerSearch(std::span<const uint64_t> costs, const LayerTrials& trials)
      : costs_(costs), trials_(trials) {}

  Layers run() const {
    Layers order(costs_.size());
    std::iota(order.begin(), order.end(), 0);
    if (trials_.accepts(order)) return {};
    if (!trials_.accepts({})) return order;
    order = ranked({order, HUGE_VAL});
    Layers best = shortestPrefix(order, order.size());

    // The last layer to be kept may be huge, where a few small ones would do in its place.
    const auto last = order.begin() + std::ssize(best) - 1;
    std::rotate(last, last + 1, order.end());
    size_t affordable = 0;
    for (uint64_t left = costOf(best); costs_[order[affordable]] < left; ++affordable)
      left -= costs_[order[affordable]];
    const bool isCheaper =
        affordable >= best.size() && trials_.accepts(std::span(order).subspan(affordable));
    return isCheaper ? shortestPrefix(order, affordable) : best;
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
      worst.error = trials_.harmOf(worst.layers);
      const double error = trials_.harmOf(back);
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

  /// The fewest leading layers that are enough to keep. `enough` are, and none at all are not.
  Layers shortestPrefix(const Layers& order, size_t enough) const {
    for (size_t tooFew = 0; tooFew + 1 < enough;) {
      const size_t count = std::midpoint(tooFew, enough);
      (trials_.accepts(std::span(order).subspan(count)) ? enough : tooFew) = count;
    }
    return {order.begin(), order.begin() + enough};
  }

  std::span<const uint64_t> costs_;
  const LayerTrials& trials_;
};

}  // namespace

std::vector<size_t> chooseKeptLayers(std::span<const uint64_t> costs, const LayerTrials& trials) {
  return costs.empty() ? Layers() : LayerSearch(costs, trials).run();
}

size_t mostTrialsFor(size_t layers) {
  return 3 + (2 * mostHalvingsFor(layers)) + (2 * bisectionStepsFor(layers));
}

}  // namespace onnxopt::precision
