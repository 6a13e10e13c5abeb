#include "passes/precision/calibrated/grids.h"

#include <algorithm>
#include <limits>

#include "ir/support/disjoint_sets.h"

namespace onnxopt::precision::calibrated {
namespace {

constexpr double kLevels = 255;
/// From this many numbers on, a channel's extremes hold for other inputs too: 32 maps of 28 by 28.
constexpr double kAmplePositions = 25'000;

struct Range {
  double lowest;
  double highest;
  double peak() const { return std::max(-lowest, highest); }
};
using Ranges = std::vector<Range>;

class GridChooser {
 public:
  explicit GridChooser(const Network& network)
      : network_(network),
        count_(network.activations.size()),
        sameFactors_(count_),
        sameWidth_(count_),
        facts_(count_),
        grids_(count_) {}

  std::vector<Grid> choose() {
    for (const Step& step : network_.steps) relate(step);
    for (const Step& step : network_.steps) trimRanges(step);
    chooseWidths();
    chooseFactors();
    for (size_t i = 0; i < count_; ++i) {
      if (isUsed(i)) chooseScale(i);
    }
    for (const Step& step : network_.steps) {
      if (step.kind != Step::Kind::Pick && step.kind != Step::Kind::DepthToSpace) continue;
      grids_[step.output].scale = grids_[step.inputs[0]].scale;
      grids_[step.output].zeroPoint = grids_[step.inputs[0]].zeroPoint;
    }
    return std::move(grids_);
  }

 private:
  struct Facts {
    /// What the readers need of each channel. Empty if no step touches the activation.
    Ranges ranges = {};
    const Step* producer = nullptr;
    bool mayEqualise = true;
    bool mayPad = true;
    bool meetsDepthwise = false;
  };

  bool isUsed(size_t i) const { return !facts_[i].ranges.empty(); }

  /// Notes which activations must share their factors or their width, and which may have neither.
  void relate(const Step& step) {
    using enum Step::Kind;
    facts_[step.output].producer = &step;
    const bool reordersChannels = step.kind == Concat || step.kind == DepthToSpace;
    const bool isDepthwise = step.isDepthwise() || step.kind == Affine || step.kind == HardSwish;
    auto members = step.inputs;
    members.push_back(step.output);
    for (const size_t member : members) {
      Facts& facts = facts_[member];
      const Activation& activation = network_.activations[member];
      for (size_t c = facts.ranges.size(); c < activation.lowest.size(); ++c)
        facts.ranges.push_back(
            {std::min(activation.lowest[c], 0.0), std::max(activation.highest[c], 0.0)});
      const bool isGate = step.kind == Mul && member == step.inputs[1];
      facts.mayEqualise &= !reordersChannels && !isGate && !activation.value->isInput();
      facts.mayPad &= !reordersChannels && (isDepthwise || step.groups == 1);
      facts.meetsDepthwise |= isDepthwise;
      if (reordersChannels) continue;
      if (!step.hasFilters() && !isGate) sameFactors_.join(member, step.output);
      if (!step.hasFilters() || isDepthwise) sameWidth_.join(member, step.output);
    }
  }

  /// Leaves out the numbers that are too low to make any difference to what `step` gives.
  void trimRanges(const Step& step) {
    if (step.kind == Step::Kind::Add && network_.activations[step.output].floor == 0) {
      for (size_t side = 0; side < 2; ++side) {
        if (network_.activations[step.inputs[side]].value->useCount() != 1) continue;
        Ranges& own = facts_[step.inputs[side]].ranges;
        const Ranges& other = facts_[step.inputs[1 - side]].ranges;
        for (size_t c = 0; c < own.size(); ++c)
          own[c].lowest = std::max(own[c].lowest, -other[c].highest);
      }
    }
    if (const auto lowest = lowestThatCounts(step)) {
      for (Range& range : facts_[step.inputs[0]].ranges)
        range.lowest = std::max(range.lowest, *lowest);
    }
  }

  /// For a HardSwish, in one node or two, that alone reads its input: where its gate closes.
  std::optional<double> lowestThatCounts(const Step& step) const {
    const size_t uses = network_.activations[step.inputs[0]].value->useCount();
    if (step.kind == Step::Kind::HardSwish && uses == 1) return -3;
    const Step* gate = step.kind == Step::Kind::Mul ? facts_[step.inputs[1]].producer : nullptr;
    if (uses != 2 || gate == nullptr || !gate->node->is(Op::HardSigmoid) ||
        gate->inputs[0] != step.inputs[0]) {
      return std::nullopt;
    }
    const double closing = -*gate->bias->uniformValue() / *gate->weight->uniformValue();
    return *gate->weight->uniformValue() > 0 && closing < 0 ? std::optional(closing) : std::nullopt;
  }

  /// The kernels take 16 channels at a time in a depthwise convolution, and 4 in any other.
  void chooseWidths() {
    std::vector<int64_t> multiples(count_, 4);
    for (size_t i = 0; i < count_; ++i) {
      if (facts_[i].meetsDepthwise) multiples[sameWidth_.find(i)] = 16;
    }
    for (size_t i = 0; i < count_; ++i) {
      if (!facts_[i].mayPad) multiples[sameWidth_.find(i)] = 1;
    }
    for (size_t i = 0; i < count_; ++i) {
      const int64_t multiple = multiples[sameWidth_.find(i)];
      grids_[i].width = (network_.activations[i].channels + multiple - 1) / multiple * multiple;
    }
  }

  /// How far a channel's factor follows its peak. A channel that was quiet on a few numbers may not
  /// be on others, and under a ceiling no channel is loud enough to be worth that risk.
  double exponentFor(size_t i) const {
    const Activation& activation = network_.activations[i];
    if (!facts_[i].mayEqualise) return 0;
    if (isPoolResult(i)) return 1;
    if (activation.positions >= kAmplePositions) return 0.75;
    return isBounded(activation) ? 0 : 0.4;
  }

  static bool isBounded(const Activation& activation) {
    return activation.ceiling < std::numeric_limits<float>::max();
  }

  bool isPoolResult(size_t i) const {
    return facts_[i].producer != nullptr && facts_[i].producer->kind == Step::Kind::GlobalPool;
  }

  void chooseFactors() {
    constexpr double kLeastShare = 1.0 / 32;
    std::vector<std::vector<double>> shares(count_);
    std::vector<double> exponents(count_, 1);
    for (size_t i = 0; i < count_; ++i) {
      if (!isUsed(i)) continue;
      const size_t set = sameFactors_.find(i);
      const Ranges& ranges = facts_[i].ranges;
      const double peak = std::ranges::max(ranges, {}, &Range::peak).peak();
      exponents[set] = std::min(exponents[set], exponentFor(i));
      shares[set].resize(ranges.size(), kLeastShare);
      for (size_t c = 0; c < ranges.size() && peak > 0 && !isPoolResult(i); ++c)
        shares[set][c] = std::max(shares[set][c], ranges[c].peak() / peak);
    }
    for (size_t i = 0; i < count_; ++i) {
      const size_t set = sameFactors_.find(i);
      for (const double share : shares[set])
        grids_[i].factors.push_back(std::pow(share, exponents[set]));
    }
  }

  void chooseScale(size_t i) {
    const Activation& activation = network_.activations[i];
    Grid& grid = grids_[i];
    Range all{0, 0};
    for (size_t c = 0; c < grid.factors.size(); ++c) {
      all.lowest = std::min(all.lowest, facts_[i].ranges[c].lowest / grid.factors[c]);
      all.highest = std::max(all.highest, facts_[i].ranges[c].highest / grid.factors[c]);
    }
    // Room for what the samples did not reach.
    const bool isScarce = activation.positions < kAmplePositions && grid.isEqualised();
    const double headroom = isPoolResult(i) ? 1.5 : isScarce ? 1.25 : 1;
    const Step* producer = facts_[i].producer;
    if (producer != nullptr && producer->node->is(Op::HardSigmoid)) all.highest = 1;
    const double lowest = std::max(all.lowest * headroom, activation.floor);
    const double highest = std::min(all.highest * headroom, activation.ceiling);
    constexpr double kLeastScale = 1e-12;
    grid.scale = static_cast<float>(std::max((highest - lowest) / kLevels, kLeastScale));
    grid.zeroPoint = static_cast<int>(std::min(std::ceil(-lowest / grid.scale), kLevels));
  }

  const Network& network_;
  size_t count_;
  DisjointSets sameFactors_;
  DisjointSets sameWidth_;
  std::vector<Facts> facts_;
  std::vector<Grid> grids_;
};

}  // namespace

bool Grid::isEqualised() const {
  return std::ranges::any_of(factors, [](double factor) { return factor != 1; });
}

Grid gateGrid(const Grid& like) {
  return {static_cast<float>(1 / kLevels), 0, std::vector(like.factors.size(), 1.0), like.width};
}

std::vector<Grid> chooseGrids(const Network& network) { return GridChooser(network).choose(); }

}  // namespace onnxopt::precision::calibrated
