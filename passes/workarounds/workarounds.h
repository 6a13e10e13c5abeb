#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::workarounds {

/// Takes apart the patterns that a consumer gets wrong, whichever pass formed them.
Pass pass();

}  // namespace onnxopt::workarounds
