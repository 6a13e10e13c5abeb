#pragma once

#include "passes/framework/pass.h"

// --avoid-ops, as docs/other-runtimes.md describes it.

namespace onnxopt::lower {

/// Spells out the avoided operators while the rules are still on, so that they tidy the result.
Pass pass();

/// Spells out what later passes added, and throws Error if an avoided operator is left.
Pass finalPass();

}  // namespace onnxopt::lower
