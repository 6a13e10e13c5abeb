#pragma once

#include "ir/node.h"

namespace onnxopt {

/// Records in the model's DimTable what must hold of the dimensions for `node` to run: which are
/// equal, and which are not 0. Only for a node that runs every time. Returns whether any is news.
bool assumeSuccess(const Node& node);

}  // namespace onnxopt
