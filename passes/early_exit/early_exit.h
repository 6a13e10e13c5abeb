#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::early_exit {

/// Makes a model skip the layers that no row of a batch needs. It finds the selects and gates that
/// it has, and first builds some if the options name ramps. See docs/reference/early-exit.md.
Pass pass();

}  // namespace onnxopt::early_exit
