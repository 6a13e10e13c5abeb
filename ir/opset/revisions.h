#pragma once

#include "ir/opset/node_form.h"

// The versions in which an operator began to be written differently.

namespace onnxopt::opset {

/// Carries a node's form across one version. `node` is the original, which has the types.
using Step = void (*)(NodeForm&, const Node& node);

struct Revision {
  Op op;
  /// The first opset with the new form.
  int64_t opset;
  /// Either may be null, where the form stays or no model is taken that way.
  Step raise = nullptr;
  Step lower = nullptr;
};

/// Null if `opset` gave the operator no more than element types and optional features.
const Revision* findRevision(Op op, int64_t opset);

}  // namespace onnxopt::opset
