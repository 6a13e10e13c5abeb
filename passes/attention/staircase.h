#pragma once

#include <cstdint>
#include <optional>

#include "ir/node.h"

namespace onnxopt::attention {

/// The largest constant that is read to tell what kind of mask it is.
inline constexpr int64_t kMostMaskElements = int64_t{1} << 22;

/// Matrices whose element (i, j) is `lower` where j <= i + offset, and `upper` elsewhere.
struct Staircase {
  Dim offset;
  double lower;
  double upper;

  Staircase mapped(const auto& function) const {
    return {offset, function(lower), function(upper)};
  }
};

/// Recognizes a constant, a Trilu and a comparison of positions, also after a Cast or a Where.
std::optional<Staircase> staircaseOf(const Value* value);

/// Whether the last two dimensions are the same.
bool sameMatrixSize(const Value* a, const Value* b);

}  // namespace onnxopt::attention
