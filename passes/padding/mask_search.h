#pragma once

#include "passes/padding/marker.h"
#include "passes/padding/token_layout.h"

namespace onnxopt::padding {

/// `source`, with the model's own mask input to confirm its pad id, if there is such an input.
/// Types must have been inferred under InputAssumptions.
PaddingSource withConfirmingMask(const Node& embedding, const TokenLayouts& layouts,
                                 PaddingSource source);

/// An input that looks like the mask of `embedding` and could serve as one, or null. It need not
/// line up with the ids: it may be transposed, or cover a KV cache too.
const Value* findLikelyMask(const Node& embedding);

}  // namespace onnxopt::padding
