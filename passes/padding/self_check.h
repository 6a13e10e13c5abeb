#pragma once

#include <optional>
#include <string>

#include "passes/framework/options.h"
#include "passes/padding/embedding.h"
#include "passes/padding/token_flags.h"

namespace onnxopt::padding {

struct SelfCheck {
  /// The batches to pack, or nothing to decline.
  std::optional<PackedBatches> batches;
  /// What the decision rests on. Safe to print.
  std::string reason;
};

/// Packs copies of `original` and compares them with it, on the user's samples and on generated
/// ones. Where the model cannot or may not run, only a graph without a `leak` is packed. It may add
/// outputs to `original`.
SelfCheck checkPacking(ModelCopy& original, const PaddingSource& source,
                       const std::string& loopObjection, const std::string& leak,
                       const PassOptions& options);

}  // namespace onnxopt::padding
