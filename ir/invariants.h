#pragma once

#include "ir/model.h"

namespace onnxopt {

/// Checks what rules take for granted about one node: a standard operator has its required inputs
/// and its first output, and control flow fits its subgraphs. Throws Error.
void checkSignature(const Node& node);

/// Checks every invariant of the IR: signatures, use lists, scopes and topological order.
/// Throws Error.
void checkInvariants(const Model& model);

}  // namespace onnxopt
