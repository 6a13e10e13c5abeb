#pragma once

#include "ir/node.h"

// Operators that changed after kNewestSchemaOpset. Most only gained element types, and most nodes
// of the others use nothing that is new, so the older definition serves for them.

namespace onnxopt {

/// Whether `node` means something else in one of the two opsets than in the other, or is valid in
/// only one, through a change after kNewestSchemaOpset. Gained element types do not count. Where it
/// depends on a type that is not known, the answer is yes.
bool isRedefinedBetween(const Node& node, int64_t opset, int64_t otherOpset);

}  // namespace onnxopt
