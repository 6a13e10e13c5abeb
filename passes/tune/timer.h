#pragma once

#include <span>
#include <vector>

#include "passes/measure/sample_set.h"
#include "passes/measure/timing.h"
#include "passes/verify/port_changes.h"

namespace onnxopt::tune {

/// What timing shows of a challenger, beside an incumbent.
struct Speed {
  double speedup = 1;
  double latencySeconds = 0;
  bool isBeyondNoise = false;

  bool isGain() const { return isBeyondNoise && speedup > 1; }
  bool isLoss() const { return isBeyondNoise && speedup < 1; }
};

/// From latencies that are paired by round. The rounds go through `groups` groups of samples in
/// turn, and each group counts by its time.
Speed speedFrom(std::span<const double> incumbent, std::span<const double> challenger,
                size_t groups);

/// Times two models in turns, for no longer than it takes to tell whether the second is faster.
class Timer {
 public:
  /// Chooses the samples to time on, by how long `original` takes. Candidates take them through
  /// `ports`. A comparison that stays unclear goes on for about `seconds`.
  Timer(IsolatedSession& original, const measure::SampleSet& samples, const PortChanges& ports,
        double seconds, measure::Runner runner);

  size_t sampleCount() const;

  /// Throws RuntimeRefusal if either model stops running.
  Speed compare(IsolatedSession& incumbent, IsolatedSession& challenger) const;

 private:
  struct Group {
    measure::SampleSet forOriginal;
    measure::SampleSet forCandidates;
  };

  bool isSettled(const Speed& speed, size_t rounds, double spent) const;

  const IsolatedSession* original_;
  std::vector<Group> groups_;
  double seconds_;
  measure::Runner runner_;
};

}  // namespace onnxopt::tune
