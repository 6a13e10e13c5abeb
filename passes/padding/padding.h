#pragma once

#include "passes/framework/pass.h"

// Padding elimination, as docs/padding.md describes it.

namespace onnxopt::padding {

/// Measures how much of the samples is padding, and marks the token embedding if that is enough.
size_t markPadding(PassContext& context);

/// Removes the markers, and computes what follows a marked embedding on real tokens only.
size_t eliminatePadding(PassContext& context);

bool hasPaddingMarker(const Model& model);

}  // namespace onnxopt::padding
