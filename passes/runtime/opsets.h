#pragma once

#include <memory>

#include "ir/model.h"
#include "passes/runtime/runtime_session.h"

namespace onnxopt {

/// Loads a scratch model in the runtime, which knows fewer opsets than we do. If it is refused, the
/// model is stamped with the oldest opsets that mean the same and offered again.
/// Throws RuntimeRefusal.
std::unique_ptr<RuntimeSession> loadInRuntime(Model& model, RuntimeSession::Purpose purpose,
                                              const SessionOptions& options = {});

}  // namespace onnxopt
