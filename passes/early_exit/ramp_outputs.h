#pragma once

#include <string>
#include <vector>

#include "ir/model.h"
#include "passes/framework/options.h"

namespace onnxopt::early_exit {

inline constexpr const char* kThresholdsInput = "exit_thresholds";
inline constexpr const char* kLogitsOutput = "exit_logits";
inline constexpr const char* kIndexOutput = "exit_index";

/// Outputs of the main graph that the user named as ramps.
struct Ramps {
  std::vector<std::string> names;
  std::vector<Value*> values = {};
  /// What they all have. The last axis holds the classes.
  Type type = {};
  /// For each ramp, whether it gives probabilities and not logits.
  std::vector<bool> givesProbabilities = {};
};

/// Throws UsageError unless `names` are two or more outputs of one float type and shape.
Ramps findRamps(const Model& model, const std::vector<std::string>& names);

/// Replaces the ramps' outputs by exit_logits and exit_index, which a running flag selects, and
/// adds the input exit_thresholds. Nothing is skipped yet. The graph stays sorted and typed.
void selectAmongRamps(Model& model, const Ramps& ramps, ExitRule rule,
                      const std::vector<double>& thresholds);

}  // namespace onnxopt::early_exit
