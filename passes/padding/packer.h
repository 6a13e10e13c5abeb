#pragma once

#include "passes/padding/packing.h"

namespace onnxopt::padding {

/// Replaces the planned nodes by their packed forms, unpacks what other nodes read of them, and
/// makes per-token outputs zero at padding. The graph stays sorted; types must be inferred again.
TokenFlags packTokens(const Packing& packing, PackedBatches batches);

}  // namespace onnxopt::padding
