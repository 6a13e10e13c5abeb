#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "passes/pipeline/optimize.h"

// The search for the options that give the fastest model, as docs/tune.md describes it.

namespace onnxopt::tune {

/// Options of the plain command, by their names without dashes. A candidate is described in the
/// words that users type, so that what is printed and saved is what was measured.
using Flags = std::map<std::string, std::vector<std::string>>;

struct TuneOptions {
  /// What the user asked for. Its precision options may hold a bound without a type.
  OptimizeOptions given = {};
  /// What the plain command would do with the user's options and `added`.
  std::function<OptimizeOptions(const Flags& added)> optionsWith = {};
  /// The shapes and dimensions of generated samples.
  surgery::InterfaceEdits sampleSizes = {};
  double seconds = 0;
  /// Hears what is going on, and how much of the time is spent.
  std::function<void(std::string_view activity, double spent)> progress = {};
};

enum class Outcome : uint8_t {
  /// The model that all are compared with.
  Original,
  /// It is right, and was the best so far.
  Kept,
  NoGain,
  Slower,
  /// Its outputs differ, by more than is allowed.
  Wrong,
  Failed,
  /// The search ended first.
  Unfinished,
  /// It is faster, but changes what callers see. Its outputs were not compared.
  NeedsConsent,
};

struct Trial {
  /// Besides the user's.
  Flags flags = {};
  Outcome outcome = Outcome::Unfinished;
  /// Why it is wrong, failed or needs consent. Safe to print.
  std::string reason = {};
  /// Over the original.
  std::optional<double> speedup = {};
  std::optional<double> latencySeconds = {};
  /// 0 if the outputs match up to rounding. Absent if they were not measured.
  std::optional<double> error = {};
  std::optional<uint64_t> bytes = {};
};

enum class Ending : uint8_t { Finished, OutOfTime, Interrupted };

/// All text is safe to print.
struct TuneResult {
  /// The original, and then each candidate that differed from the best before it.
  std::vector<Trial> trials = {};
  size_t winner = 0;
  /// Whether timing showed that the winner and the original differ.
  bool isBeyondNoise = false;
  Ending ending = Ending::Finished;
  std::vector<std::string> notes = {};
  std::vector<std::string> warnings = {};
  double seconds = 0;
};

/// Writes the fastest form of a freshly loaded model that is right, and leaves `model` as it is.
/// SIGINT ends the search early. If it throws, nothing was written.
TuneResult tuneModel(std::unique_ptr<Model>& model, const std::filesystem::path& output,
                     const TuneOptions& options);

}  // namespace onnxopt::tune
