#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ir/node.h"

namespace onnxopt {

/// A tensor, a sequence of tensors, or neither: an empty optional, or an operand that is left out.
struct Datum {
  TensorPtr tensor = {};
  std::shared_ptr<const std::vector<TensorPtr>> sequence = {};

  static Datum of(std::vector<TensorPtr> elements) {
    return {.sequence = std::make_shared<const std::vector<TensorPtr>>(std::move(elements))};
  }
  uint64_t byteSize() const;
};
using Data = absl::InlinedVector<Datum, 3>;

/// The result of an operator on sequences or optionals. Absent for any other, and on failure.
std::optional<Datum> evaluateSequenceOperator(const Node& node, const Data& inputs);

/// The only element of an integer or Bool tensor.
std::optional<int64_t> soleInteger(const Datum& datum);

/// Joins tensors of one shape along a new axis, which may count from the end. Null on failure.
TensorPtr stacked(std::vector<TensorPtr> parts, int64_t axis);

/// The reverse of stacked. Absent also if there would be very many parts.
std::optional<std::vector<TensorPtr>> unstacked(const TensorPtr& tensor, int64_t axis);

}  // namespace onnxopt
