#pragma once

#include <memory>

#include "passes/framework/options.h"
#include "passes/framework/pass.h"

namespace onnxopt {

/// All of --opset: folds what stands in the way, decomposes, and converts `model`.
///
/// The user's rules that are written for a newer opset than `opset` run first, and are then added
/// to `options.skip`. Throws Error rather than leave a model that ONNX Runtime no longer loads.
PassReport changeOpset(std::unique_ptr<Model>& model, int64_t opset, PassOptions& options);

/// Puts the notes, warnings and counts of an earlier run of passes in front of those of `report`.
void prependReport(const PassReport& earlier, PassReport& report);

}  // namespace onnxopt
