#pragma once

#include <optional>
#include <vector>

#include "ir/builder/builder.h"
#include "passes/framework/match.h"

namespace onnxopt::fuse {

/// The most outputs of a Split that rules look at.
inline constexpr size_t kMostParts = 64;

/// A Split into parts of known sizes, and the only reader of each part, or null.
struct Parts {
  Node& split;
  size_t axis;
  Ints sizes = {};
  std::vector<Node*> readers = {};

  Value* whole() const { return split.input(0); }
  size_t axesAfter() const { return *whole()->rank() - 1 - axis; }
  /// What the reader of part `i` combines it with.
  Value* operand(size_t i) const { return otherOperand(*readers[i], split.output(i)); }
};

/// Absent for a Split that belongs to a quantized group.
std::optional<Parts> partsOf(Node& split);

/// Splits `whole` under the old Split's name.
Node& splitAgain(const Parts& parts, Value* whole, size_t axis, const Ints& sizes,
                 Builder& builder);

}  // namespace onnxopt::fuse
