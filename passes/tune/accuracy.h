#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "passes/pipeline/optimize.h"

namespace onnxopt::tune {

struct Accuracy {
  /// Why the candidate is not good enough, or empty. Safe to print.
  std::string failure = {};
  /// See Trial::error.
  std::optional<double> error = {};
  /// Whether the failure is that of early exit's thresholds.
  bool exitsTooEarly = false;
  /// By --metric, where the thresholds of early exit are tuned.
  std::optional<double> score = {};
};

/// Holds candidates to the original. The original's outputs are recorded here, and the processes
/// that are forked afterwards judge with them.
class AccuracyCheck {
 public:
  /// `reference` is the original after the user's edits, and `sized` gives generated samples their
  /// sizes. All three must outlive the check.
  AccuracyCheck(const Model& reference, const Model& sized, const OptimizeOptions& given);

  /// The sample files that candidates with --hold-out do not calibrate on. Empty if there are too
  /// few to spare any.
  const std::vector<std::filesystem::path>& heldOut() const { return lossy_.files; }

  /// Runs the original for the exact or for the lossy candidates to come, unless it has already.
  void record(bool forLossy, const measure::Runner& runner);
  /// The score that tuned exits are held to: that of the model in which no row leaves.
  void setScoreWithoutExits(std::optional<double> score) { scoreWithoutExits_ = score; }

  /// Judges `file`, which a run with `options` has made and described in `report`.
  Accuracy judge(const std::filesystem::path& file, const OptimizeOptions& options,
                 const Report& report) const;

 private:
  struct Recording {
    std::vector<std::filesystem::path> files;
    std::unique_ptr<Model> model = {};
    std::optional<Verifier> verifier = {};
  };

  VerifyOptions comparisonWith(const measure::Runner& runner) const;
  measure::Runner runnerFor(const OptimizeOptions& options) const;
  Accuracy judgeOutputs(Model& candidate, const OptimizeOptions& options,
                        const Report& report) const;
  void judgeExits(Model& candidate, const OptimizeOptions& options, const Report& report,
                  Accuracy& accuracy) const;
  double disagreementOf(Model& candidate, const measure::Runner& runner) const;

  const Model& reference_;
  const Model& sized_;
  const OptimizeOptions& given_;
  Recording exact_;
  Recording lossy_;
  std::optional<double> scoreWithoutExits_;
};

}  // namespace onnxopt::tune
