#pragma once

#include <memory>

#include "ir/io/samples/samples.h"
#include "passes/runtime/runtime_session.h"

namespace onnxopt {

/// Throws Error, which names the data file, if a weight that something reads is missing.
void requireWeights(const Model& model);

/// Loads a sorted model with seeds for its random operators, and edits it in doing so.
/// Throws Error if data is missing or the runtime refuses it.
std::unique_ptr<RuntimeSession> loadRepeatably(Model& scratch, RuntimeSession::Purpose purpose,
                                               const SessionOptions& options);

}  // namespace onnxopt
