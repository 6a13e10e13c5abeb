#pragma once

#include <memory>

#include "passes/framework/options.h"
#include "passes/framework/pass.h"

// Padding elimination, as docs/reference/padding.md describes it.

namespace onnxopt::padding {

/// The figure of the report that counts the per-token outputs, which become zero at padding.
inline constexpr const char* kZeroedOutputs = "outputs_zero_at_padding";

/// Measures how much of the samples is padding, and marks the token embedding if that is enough.
Pass markPass();

/// Removes the markers, and computes what follows a marked embedding on real tokens only.
Pass eliminatePass();

/// A copy of a sorted model that a stock runtime can run, or null if it can run the model itself.
std::unique_ptr<Model> copyWithoutMarkers(const Model& model);

/// Whether `options` say what padding is, which is enough to ask for its elimination.
inline bool describesPadding(const PaddingOptions& options) {
  return options.padId || !options.mask.empty();
}

/// For comparing a model that was shipped with its sorted `original`: pads generated samples, and
/// compares per-token outputs at real tokens only. `options.padding` must describe it. Throws
/// UsageError if they do not fit the model.
std::shared_ptr<const IntendedChange> ignoringPadding(const Model& original,
                                                      const PassOptions& options);

/// Warns if `options` describe padding that none of the passes in `report` had a use for.
void warnOfUnusedOptions(const PaddingOptions& options, PassReport& report);

}  // namespace onnxopt::padding
