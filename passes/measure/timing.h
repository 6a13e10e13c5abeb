#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/measure/runner.h"

namespace onnxopt::measure {

/// A loaded model that is to be timed, and what is found.
struct Contender {
  IsolatedSession* session;
  const SampleSet* samples;
  /// For each round, the mean latency over the samples.
  std::vector<double> seconds = {};
  /// Why it stopped running, or empty. Safe to print.
  std::string error = {};
};

/// Gives each contender that still runs one turn. Each `round` starts with another.
void timeRound(std::span<Contender> contenders, size_t round);

/// Times the contenders in turns, so that a change in the machine's load meets all alike: for
/// `seconds` each, and for at least ten rounds.
void timeInTurns(std::span<Contender> contenders, double seconds, const Runner& runner);

/// Adds a sample for the inputs of `sized` that `session` accepts. Returns a warning if it had to
/// guess sizes, and otherwise nothing. Throws Error.
std::string addGeneratedSample(const Model& sized, IsolatedSession& session, SampleSet& samples);

/// ONNX Runtime's profile of `rounds` sweeps over `samples`, in Chrome's trace format. Throws
/// Error.
std::string profileOf(Model& model, const SampleSet& samples, size_t rounds, const Runner& runner);

/// Of a list that is not empty.
double medianOf(std::span<const double> numbers);
/// The range of the middle half of `numbers`.
double spreadOf(std::span<const double> numbers);

/// Whether the latencies of two models, paired by round, fail to show that one is the faster.
bool isWithinNoise(std::span<const double> first, std::span<const double> second);

}  // namespace onnxopt::measure
