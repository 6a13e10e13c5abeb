#pragma once

#include "passes/framework/options.h"
#include "passes/framework/pass.h"

// Padding elimination, as docs/padding.md describes it.

namespace onnxopt::padding {

/// Measures how much of the samples is padding, and marks the token embedding if that is enough.
Pass markPass();

/// Removes the markers, and computes what follows a marked embedding on real tokens only.
Pass eliminatePass();

/// Warns if `options` describe padding that none of the passes in `report` had a use for.
void warnOfUnusedOptions(const PaddingOptions& options, PassReport& report);

}  // namespace onnxopt::padding
