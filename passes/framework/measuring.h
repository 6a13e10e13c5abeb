#pragma once

#include "passes/framework/options.h"
#include "passes/framework/pass.h"
#include "passes/verify/verify.h"

// How passes run the model, and learn what they do to its numbers.

namespace onnxopt {

inline measure::Runner runnerOf(const PassOptions& options) {
  return {options.threads, options.measure.runtime, options.measure.timeoutSeconds,
          options.progress};
}

/// `comparison` with the runner and the seed of `options`.
inline VerifyOptions verifyOptionsOf(const PassOptions& options, VerifyOptions comparison = {}) {
  comparison.runner = runnerOf(options);
  comparison.seed = options.measure.seed;
  return comparison;
}

/// Judges the trials of a pass that changes numbers. It finishes a copy of each as the run would,
/// so that what it measures is what would be written. `report` is that of the passes so far.
class Assessor {
 public:
  virtual ~Assessor() = default;

  /// The samples, which are generated if the user gave none. Null if the original does not run.
  virtual const measure::SampleSet* samples(const PassReport& report) = 0;
  /// Compares `trial` with the original, and holds each output to `maxError`.
  virtual Verdict compare(const Model& trial, const PassReport& report, double maxError) = 0;
  /// The largest error of an output, on a few of the samples.
  virtual double estimateErrorOf(const Model& trial, const PassReport& report) = 0;
  /// How far the score of `trial` by PrecisionOptions::metric is below the original's.
  virtual double scoreDropOf(const Model& trial) = 0;
};

}  // namespace onnxopt
