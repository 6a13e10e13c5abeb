#pragma once

#include "ir/support/stopwatch.h"
#include "passes/pipeline/optimize.h"

namespace onnxopt {

/// Writes `model` to Report::output. It finishes `report`, with the time on `stopwatch`, and hands
/// that to OptimizeOptions::beforeCommit before the output is in place.
void saveResult(Model& model, const OptimizeOptions& options, Report& report, Stopwatch& stopwatch);

}  // namespace onnxopt
