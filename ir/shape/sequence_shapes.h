#pragma once

#include <optional>

#include "ir/node.h"

namespace onnxopt {

/// The shape of the tensor that `node` takes out of a sequence or an optional. The types of those
/// hold no shapes, so it comes from what was put in, as far as nearby nodes show. Absent for other
/// operators.
std::optional<Dims> shapeFromContainer(const Node& node);

}  // namespace onnxopt
