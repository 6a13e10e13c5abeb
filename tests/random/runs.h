#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/model.h"
#include "passes/runtime/runtime_session.h"

// Inputs for a random model, and what the original makes of them.

namespace onnxopt::testing {

struct Run {
  NamedTensors feed;
  NamedTensors outputs;
};

/// The runs of a serialized model that ONNX Runtime accepts and can judge. None if it or onnx's
/// checker refuses the model.
std::vector<Run> runOriginal(const std::string& bytes, uint64_t seed);

/// On one thread, as starting more takes longer than these models do.
std::unique_ptr<RuntimeSession> load(Model& model, RuntimeSession::Purpose purpose);

/// Throws what onnx's full checker throws.
void checkWithOnnx(const std::string& bytes);

}  // namespace onnxopt::testing
