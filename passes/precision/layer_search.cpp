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

  Layers run() {
    Layers all(costs_.size());
    std::iota(all.begin(), all.end(), 0);
    groups_ = {{all, HUGE_VAL}};
    Layers dominant = dominantLayers();
    if (trials_.accepts(without(all, dominant))) return dominant;
    if (!trials_.accepts({})) return all;

    halveGroupsAbove(0);
    Layers order = dominant;
    for (const size_t layer : without(ranked(), dominant)) order.push_back(layer);
    Layers best = shortestPrefix(order, dominant.size(), order.size());

    // The last layer to be kept may be huge, where a few small ones would do in its place.
    const auto last = order.begin() + std::ssize(best) - 1;
    std::rotate(last, last + 1, order.end());
    size_t affordable = 0;
    for (uint64_t left = costOf(best); costs_[order[affordable]] < left; ++affordable)
      left -= costs_[order[affordable]];
    const bool isCheaper =
        affordable >= best.size() && trials_.accepts(std::span(order).subspan(affordable));
    return isCheaper ? shortestPrefix(order, best.size() - 1, affordable) : best;
  }

 private:
  struct Group {
    Layers layers;
    double error;
  };

  static Layers without(Layers layers, const Layers& dropped) {
    std::erase_if(layers, [&](size_t layer) { return std::ranges::count(dropped, layer) > 0; });
    return layers;
  }

  uint64_t costOf(const Layers& layers) const {
    uint64_t cost = 0;
    for (const size_t layer : layers) cost += costs_[layer];
    return cost;
  }

  /// The layers that each cause an eighth of the squared error, for a hundredth of the cost.
  Layers dominantLayers() {
    constexpr double kLeastShare = 0.35;
    constexpr uint64_t kCostDivisor = 100;
    if (std::isinf(trials_.notableHarm)) return {};
    const uint64_t mostCost = costOf(groups_.front().layers) / kCostDivisor;
    const double total = groups_.front().error = trials_.harmOf(groups_.front().layers);
    if (total <= trials_.notableHarm || std::isinf(total)) return {};
    halveGroupsAbove(kLeastShare * total);
    Layers dominant;
    for (const auto& [layers, error] : groups_) {
      if (layers.size() == 1 && error > kLeastShare * total && costOf(layers) <= mostCost)
        dominant.push_back(layers.front());
    }
    return dominant;
  }

  void halveGroupsAbove(double error) {
    const auto urgency = [](const Group& group) {
      return group.layers.size() > 1 ? group.error : 0;
    };
    while (groups_.size() <= mostHalvingsFor(costs_.size())) {
      Group& worst = *std::ranges::max_element(groups_, {}, urgency);
      if (urgency(worst) <= error) break;
      const size_t half = worst.layers.size() / 2;
      Layers back(worst.layers.begin() + half, worst.layers.end());
      worst.layers.resize(half);
      worst.error = trials_.harmOf(worst.layers);
      const double backError = trials_.harmOf(back);
      groups_.push_back({std::move(back), backError});
    }
  }

  /// The layers by falling squared error per cost, as far as their groups tell.
  Layers ranked() {
    std::ranges::stable_sort(groups_, std::greater(), [&](const Group& group) {
      return group.error * group.error / static_cast<double>(costOf(group.layers) + 1);
    });
    Layers order;
    for (Group& group : groups_) {
      std::ranges::stable_sort(group.layers, {}, [&](size_t layer) { return costs_[layer]; });
      order.insert(order.end(), group.layers.begin(), group.layers.end());
    }
    return order;
  }

  /// The fewest leading layers that are enough to keep, between two counts that are known.
  Layers shortestPrefix(const Layers& order, size_t tooFew, size_t enough) const {
    while (tooFew + 1 < enough) {
      const size_t count = std::midpoint(tooFew, enough);
      (trials_.accepts(std::span(order).subspan(count)) ? enough : tooFew) = count;
    }
    return {order.begin(), order.begin() + enough};
  }

  std::span<const uint64_t> costs_;
  const LayerTrials& trials_;
  /// All layers, each in one group.
  std::vector<Group> groups_;
};

}  // namespace

std::vector<size_t> chooseKeptLayers(std::span<const uint64_t> costs, const LayerTrials& trials) {
  return costs.empty() ? Layers() : LayerSearch(costs, trials).run();
}

size_t mostTrialsFor(size_t layers) {
  return 4 + (2 * mostHalvingsFor(layers)) + (2 * bisectionStepsFor(layers));
}

}  // namespace onnxopt::precision
