#pragma once

#include "passes/framework/pass.h"

namespace onnxopt::cleanup {

/// Inlines every call whose function means the same under the opsets of the model, then removes the
/// functions that nothing calls. Throws Error on recursion.
size_t inlineCalls(Model& model, PassReport& report);

/// inlineCalls as a pass.
size_t inlineFunctions(PassContext& context);

}  // namespace onnxopt::cleanup
