#pragma once

#include <optional>
#include <vector>

#include "passes/early_exit/ramp_outputs.h"
#include "passes/framework/pass.h"

namespace onnxopt::early_exit {

/// Throws UsageError if the options for ramps are incomplete or contradict each other.
void checkRampOptions(const PassOptions& options);

/// The shares of the FLOPs that the samples save, each of which is a batch.
struct SampleSavings {
  /// The share saved if a row costs nothing once it has left.
  double byRow = 0;
  /// The share saved if a row stays until all rows of its batch have left.
  double byBatch = 0;
};

struct Calibration {
  /// The threshold of each ramp.
  std::vector<double> thresholds;
  /// Absent without samples.
  std::optional<SampleSavings> savings = {};
};

/// The thresholds that the user gave, or those that save most at the agreement asked for. With
/// samples, it runs the model and reports where their rows leave.
Calibration calibrate(PassContext& context, const Ramps& ramps);

}  // namespace onnxopt::early_exit
