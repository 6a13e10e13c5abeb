#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/measure/baseline.h"
#include "passes/measure/tensor_store.h"
#include "passes/verify/judge.h"

namespace onnxopt::verification {

/// The two models of a verification, with all that its steps share.
struct ModelPair {
  Model& reference;
  Model& candidate;
  const measure::Baseline& baseline;
  const VerifyOptions& options;
  std::span<const std::shared_ptr<const IntendedChange>> changes;
  Judge judge;
  mutable measure::TensorStore store{reference};

  size_t sampleCount() const { return baseline.samples.size(); }
  /// What `session`, which holds the new model, gives for `feed`. Both use the original's names.
  NamedTensors runCandidate(IsolatedSession& session, NamedTensors feed) const;
  /// The outputs as they are to be compared.
  Outcome reconciled(const NamedTensors& feed, NamedTensors expected, NamedTensors actual,
                     std::vector<std::string>* notes = nullptr) const;
};

}  // namespace onnxopt::verification
