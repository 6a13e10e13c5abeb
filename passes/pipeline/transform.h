#pragma once

#include "passes/pipeline/run_checker.h"

namespace onnxopt {

/// Turns a freshly loaded model into the one that is to be written: its edits, its opset and its
/// passes. Returns what compares that with the original, or null if no option has the model run.
std::unique_ptr<RunChecker> transform(std::unique_ptr<Model>& model, OptimizeOptions options,
                                      Report& report);

}  // namespace onnxopt
