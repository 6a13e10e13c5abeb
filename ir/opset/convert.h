#pragma once

#include <cstdint>
#include <memory>

#include "ir/model.h"

namespace onnxopt {

/// A copy of a sorted model that uses `version` of the default domain, in its functions too.
///
/// Run inferTypes first: some conversions need the type of an operand, and they trust Value::type.
/// No weight is read, and the time is linear. Throws Error, which names the node, if an operator
/// cannot be converted faithfully, and UsageError for a version that cannot be reached.
std::unique_ptr<Model> convertOpset(const Model& model, int64_t version);

}  // namespace onnxopt
