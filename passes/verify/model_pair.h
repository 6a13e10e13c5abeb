#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "passes/runtime/isolated_session.h"
#include "passes/verify/judge.h"

namespace onnxopt::verification {

using IntendedChanges = std::span<const std::shared_ptr<const IntendedChange>>;

/// The two models of a verification, with all that its steps share.
struct ModelPair {
  Model& reference;
  Model& candidate;
  const VerifyOptions& options;
  IntendedChanges changes;
  Judge judge;

  /// Tells the user of `task`, and loads `model` with the library and the timeout of `options`.
  IsolatedSession load(std::string_view task, Model& model, IsolationOptions how = {}) const;
  /// The outputs as they are to be compared.
  Outcome reconciled(const NamedTensors& feed, NamedTensors expected, NamedTensors actual,
                     std::vector<std::string>* notes = nullptr) const;
};

}  // namespace onnxopt::verification
