#pragma once

#include <memory>
#include <vector>

#include "passes/early_exit/ramp_outputs.h"
#include "passes/framework/options.h"
#include "passes/framework/pass.h"

namespace onnxopt::early_exit {

/// Has verification apply the exit rule to the original's ramps, and expect the outcome as
/// exit_logits and exit_index.
std::shared_ptr<const IntendedChange> exitChange(const Ramps& ramps, ExitRule rule,
                                                 std::vector<double> thresholds);

}  // namespace onnxopt::early_exit
