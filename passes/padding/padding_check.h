#pragma once

#include <memory>

#include "passes/framework/options.h"
#include "passes/padding/packer.h"
#include "passes/verify/verify.h"

// How verification treats the padding passes.

namespace onnxopt::padding {

/// Runs both models without their markers and ATen embeddings, which no stock runtime has.
std::shared_ptr<const IntendedChange> ignoringMarkers();

/// Pads generated samples, expects `outputs` to be zero at padding, and says what a difference
/// means. Call it before `embedding` is packed.
std::shared_ptr<const IntendedChange> comparingRealTokens(const Node& embedding,
                                                          const PaddingSource& source,
                                                          std::vector<TokenOutput> outputs,
                                                          const PassOptions& options);

}  // namespace onnxopt::padding
