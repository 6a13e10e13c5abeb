#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/model.h"

// The operators that are evaluated without ONNX Runtime. Whatever is invalid, unusual or large they
// decline, and the runtime decides.

namespace onnxopt {

using Tensors = std::vector<TensorPtr>;

/// A node with a tensor for each input. None of them is missing.
struct Call {
  const Node& node;
  std::span<const TensorPtr> inputs;
  /// No result may be larger.
  uint64_t mostBytes;
  unsigned threads;

  /// Null for an input that is left out.
  TensorPtr input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  bool allows(DType dtype, const Ints& dims) const {
    const auto size = byteSizeOf(dtype, dims);
    return size && *size <= mostBytes;
  }
};

std::optional<Tensors> evaluateMovement(const Call& call);

/// Integer and boolean operators, and float operators that IEEE 754 defines exactly, on small
/// tensors. Null if it declines.
TensorPtr evaluateArithmetic(const Call& call);

/// The result of a Shape or Size node whose input has `dims`. Null on overflow.
TensorPtr shapeOrSizeOf(const Node& node, const Ints& dims);

/// Consecutive pieces of `axis`, if `sizes` add up to its length.
std::optional<Tensors> splitInto(const TensorPtr& tensor, size_t axis, const Ints& sizes);

}  // namespace onnxopt
