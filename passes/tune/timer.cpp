#include "passes/tune/timer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/support/stopwatch.h"

namespace onnxopt::tune {

Speed speedFrom(std::span<const double> incumbent, std::span<const double> challenger,
                size_t groups) {
  double before = 0;
  double after = 0;
  for (size_t group = 0; group < groups; ++group) {
    std::vector<double> latencies;
    std::vector<double> ratios;
    for (size_t round = group; round < challenger.size(); round += groups) {
      latencies.push_back(challenger[round]);
      ratios.push_back(incumbent[round] / challenger[round]);
    }
    const double latency = measure::medianOf(latencies);
    before += latency * measure::medianOf(ratios);
    after += latency;
  }
  return {before / after, after / static_cast<double>(groups),
          !measure::isWithinNoise(incumbent, challenger)};
}

// Many short rounds tell two models apart sooner than a few sweeps over all samples.
Timer::Timer(IsolatedSession& original, const measure::SampleSet& samples, const PortChanges& ports,
             double seconds, measure::Runner runner)
    : original_(&original), seconds_(seconds), runner_(std::move(runner)) {
  constexpr double kRoundSeconds = 0.25;
  constexpr double kMostPerRound = 16;
  constexpr size_t kMostGroups = 4;
  const double latency = original.time(samples.feed(0));
  const auto perRound =
      static_cast<size_t>(std::clamp(kRoundSeconds / latency, 1.0, kMostPerRound));
  groups_.resize(std::min((samples.size() + perRound - 1) / perRound, kMostGroups));
  const size_t count = std::min(samples.size(), groups_.size() * perRound);
  for (size_t i = 0; i < count; ++i) {
    const size_t index = i * samples.size() / count;
    const NamedTensors feed = samples.feed(index);
    Group& group = groups_[i % groups_.size()];
    group.forOriginal.add(feed, samples.description(index));
    group.forCandidates.add(ports.toNewInputs(feed), samples.description(index));
  }
}

size_t Timer::sampleCount() const {
  size_t count = 0;
  for (const Group& group : groups_) count += group.forOriginal.size();
  return count;
}

bool Timer::isSettled(const Speed& speed, size_t rounds, double spent) const {
  // In fewer rounds, a single disturbed one hides any gain.
  constexpr size_t kFewestToGiveUp = 9;
  constexpr size_t kMostRounds = 200;
  constexpr double kHopeless = 1.01;
  constexpr double kPromising = 1.05;
  if (rounds >= kMostRounds) return true;
  if (speed.isBeyondNoise || speed.speedup < kHopeless) return spent >= seconds_ / 16;
  return rounds >= kFewestToGiveUp && spent >= (speed.speedup < kPromising ? 1 : 3) * seconds_;
}

Speed Timer::compare(IsolatedSession& incumbent, IsolatedSession& challenger) const {
  // The fewest in which a sign test can find anything.
  constexpr size_t kFewestRounds = 6;
  std::array<measure::Contender, 2> pair = {{{&incumbent, nullptr}, {&challenger, nullptr}}};
  const auto runRound = [&](size_t round) {
    runner_.report("timing", 0, 0);
    const Group& group = groups_[round % groups_.size()];
    pair[0].samples = &incumbent == original_ ? &group.forOriginal : &group.forCandidates;
    pair[1].samples = &group.forCandidates;
    // Each group sees both orders.
    measure::timeRound(pair, round / groups_.size());
    for (const measure::Contender& contender : pair) {
      if (!contender.error.empty()) throw RuntimeRefusal(contender.error);
    }
  };
  // The first run on each shape allocates.
  for (size_t round = 0; round < groups_.size(); ++round) runRound(round);
  for (measure::Contender& contender : pair) contender.seconds.clear();

  Stopwatch stopwatch;
  double spent = 0;
  // Every look at the figures is a chance to mistake noise for a gain, so looks grow rarer.
  for (size_t rounds = 0, look = kFewestRounds;; look += look / 2) {
    for (; rounds < look; ++rounds) runRound(rounds);
    spent += stopwatch.lap();
    const Speed speed = speedFrom(pair[0].seconds, pair[1].seconds, groups_.size());
    if (isSettled(speed, rounds, spent)) return speed;
  }
}

}  // namespace onnxopt::tune
