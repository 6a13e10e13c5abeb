#pragma once

#include <memory>

#include "passes/framework/options.h"
#include "passes/framework/pass.h"

// Padding elimination, as docs/padding.md describes it.

namespace onnxopt::padding {

/// Measures how much of the samples is padding, and marks the token embedding if that is enough.
Pass markPass();

/// Removes the markers, and computes what follows a marked embedding on real tokens only.
Pass eliminatePass();

/// A copy of a sorted model that a stock runtime can run, or null if it can run the model itself.
std::unique_ptr<Model> copyWithoutMarkers(const Model& model);

/// Declares the types of markers' and ATen embeddings' results, which inference cannot derive, for
/// a pass that runs while those are still there. The model must be sorted.
void declareTypesBehindMarkers(Model& model);

/// Warns if `options` describe padding that none of the passes in `report` had a use for.
void warnOfUnusedOptions(const PaddingOptions& options, PassReport& report);

}  // namespace onnxopt::padding
