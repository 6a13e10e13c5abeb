#pragma once

#include "ir/node.h"

// The changes between opsets that schemas do not show: new defaults, modes and meanings. After
// kNewestSchemaOpset there are no schemas, so new attributes and operands are among them too.

namespace onnxopt {

/// Whether such a change makes `node`, as it is written, mean something else in one of the two
/// opsets than in the other, or valid in only one. Gained element types do not count. Where it
/// depends on a type that is not known, the answer is yes.
bool isRedefinedBetween(const Node& node, int64_t opset, int64_t otherOpset);

}  // namespace onnxopt
