#pragma once

#include <vector>

#include "passes/early_exit/ramp_outputs.h"
#include "passes/framework/pass.h"

namespace onnxopt::early_exit {

/// Throws UsageError if the options for ramps are incomplete or contradict each other.
void checkRampOptions(const PassOptions& options);

/// One threshold per ramp: those that the user gave, or those that save most at the agreement asked
/// for. With samples, it runs the model and reports where their rows leave.
std::vector<double> chooseThresholds(PassContext& context, const Ramps& ramps);

}  // namespace onnxopt::early_exit
