#pragma once

#include "ir/builder/builder.h"
#include "passes/padding/padding_flow.h"

namespace onnxopt::padding {

/// The batches on which packing is exact. Any other is computed in full, padding included.
enum class PackedBatches : uint8_t { AnyPadding, RightPadded };

/// Bool tensors that the packed model computes for each batch.
struct TokenFlags {
  /// [batch, sequence]: false at padding.
  Value* real;
  /// [batch, sequence]: the positions to compute.
  Value* computed;
  /// A scalar: whether the batch is computed with its padding. Null if it never is.
  Value* inFull = nullptr;
};

TokenFlags buildTokenFlags(Builder& builder, Value* ids, const PaddingSource& source,
                           const PaddingFlow& flow, PackedBatches batches);

}  // namespace onnxopt::padding
