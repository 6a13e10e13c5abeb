#pragma once

#include <optional>
#include <vector>

#include "ir/node.h"

namespace onnxopt {

/// An Einsum's equation with a label for each axis. A letter is its own label. The axes that an
/// ellipsis stands for are -1, -2 and so on from the right, as they broadcast.
struct EinsumEquation {
  std::vector<Ints> operands;
  /// The labels of the result, also where the equation leaves it implicit.
  Ints result;
};

/// Absent if the equation is malformed, or an operand's rank is unknown or does not fit it.
std::optional<EinsumEquation> equationOf(const Node& einsum);

}  // namespace onnxopt
