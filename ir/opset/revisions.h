#pragma once

#include "ir/opset/spelling.h"

// The versions in which an operator began to be written differently.

namespace onnxopt::opset {

/// Carries a spelling across one version. `node` is the original, which has the types.
using Step = void (*)(Spelling&, const Node& node);

struct Revision {
  Op op;
  /// The first opset with the new spelling.
  int64_t opset;
  /// Either may be null, where the spelling stays or no model is taken that way.
  Step raise = nullptr;
  Step lower = nullptr;
};

/// Null if `opset` gave the operator no more than element types and optional features.
const Revision* findRevision(Op op, int64_t opset);

}  // namespace onnxopt::opset
