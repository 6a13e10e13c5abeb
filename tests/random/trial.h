#pragma once

#include <functional>
#include <optional>
#include <string>

#include "passes/framework/pass.h"

namespace onnxopt::testing {

/// A model as bytes, without the annotations that our own inference would add.
std::string serializeBare(Model& model);

struct TrialResult {
  /// What went wrong, or empty.
  std::string fault;
  PassReport report;
};

/// Optimizes a serialized model and checks the result. `seed` decides the inputs, the options and
/// which tensors are missing. Absent if onnx's checker or ONNX Runtime refuses the original.
/// Unless `isolated`, it is faster, and dies if the runtime's optimizations crash.
/// `accepted` is called once the original has run, from when on any crash is our fault.
std::optional<TrialResult> runTrial(
    const std::string& model, uint64_t seed, bool isolated = true,
    const std::function<void()>& accepted = [] {});

/// A model with as few outputs and nodes as still give a fault under `seed`.
std::string shrink(std::string model, uint64_t seed);

}  // namespace onnxopt::testing
