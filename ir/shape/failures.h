#pragma once

#include "ir/node.h"

namespace onnxopt {

/// Whether the inferred shapes prove that the node fails whenever it runs. It knows only the plain
/// cases, which every runtime refuses.
bool mustFail(const Node& node);

}  // namespace onnxopt
