#pragma once

#include "passes/framework/pass.h"

// --avoid-ops, as docs/reference/operators-and-opsets.md describes it.

namespace onnxopt::lower {

/// Decomposes the avoided operators while the rules are still on, so that they tidy the result.
Pass pass();

/// Decomposes what later passes added, and throws Error if an avoided operator is left.
Pass finalPass();

/// Throws Error, which names a node, if `model` has one of the `avoided` operators.
void requireNoneLeft(const std::vector<std::string>& avoided, const Model& model);

}  // namespace onnxopt::lower
