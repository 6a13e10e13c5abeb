#pragma once

#include "passes/optimize.h"

namespace onnxopt {

/// Compares `result` with `original`, the model before any conversion and pass. If the result is at
/// fault, the passes run again on `start`, the model that they were given, to find the rules to
/// blame. `editChecks` are the intended changes of the edits, which precede those in `passes`.
Verdict verifyRun(const Model& original, const Model& start, Model& result,
                  const OptimizeOptions& options, const PassReport& passes,
                  const std::vector<std::shared_ptr<const IntendedChange>>& editChecks);

}  // namespace onnxopt
