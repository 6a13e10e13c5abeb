#pragma once

#include <optional>

#include "ir/node.h"

namespace onnxopt {

/// The shape that a Reshape gives, with 0 and -1 resolved.
///
/// A computed entry of the target may turn out to be 0, which Reshape reads as "copy the input's
/// dimension". Such an entry is taken at face value only where that makes no difference.
std::optional<Dims> shapeOfReshape(const Node& reshape);

/// A constant target, for allowzero = 0, that takes `input` (null if unknown) to `output` on every
/// run. It uses -1 only where the other dimensions cannot be 0, as that would make -1 ambiguous.
std::optional<Ints> constantReshapeTarget(const Dims* input, const Dims& output);

/// The expressions that must not be 0 for the Reshape to succeed.
Dims nonZeroRequirementsOf(const Node& reshape);

}  // namespace onnxopt
