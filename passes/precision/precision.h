#pragma once

#include "passes/framework/options.h"
#include "passes/framework/pass.h"

namespace onnxopt::precision {

/// See docs/reference/precision.md.
Pass pass();

/// The error that each output may have. It is infinite if only the user's metric decides.
double errorBoundOf(const PrecisionOptions& options, bool quantizesConvolutions = false);

/// Whether --precision is to be checked by running the model.
bool isMeasured(const PassOptions& options);

}  // namespace onnxopt::precision
