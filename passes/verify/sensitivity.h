#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "passes/verify/model_pair.h"

namespace onnxopt::verification {

/// How far the original's outputs move when it rounds differently. It is measured on first need.
class Sensitivity {
 public:
  explicit Sensitivity(const ModelPair& models) : models_(models) {}

  /// Adds the original's differently rounded outputs to the variants of each sample's outcome.
  /// `given` is what the new model gave, before it was reconciled.
  void addVariants(std::span<Outcome> outcomes, std::span<const NamedTensors> given);

  /// The same with the original's outputs under the runtime's optimizations, whose other kernels
  /// can round further from it than a perturbation does.
  std::vector<Outcome> withDeployedVariants(std::vector<Outcome> outcomes,
                                            std::span<const NamedTensors> given) const;

  /// Whether a variant of `tensor` is itself beyond the tolerance, on any sample.
  bool isChaotic(const std::string& tensor, std::span<const Outcome> outcomes) const;

 private:
  std::vector<NamedTensors> outputsWhen(IsolationOptions how) const;
  void add(std::span<const NamedTensors> variants, std::span<Outcome> outcomes,
           std::span<const NamedTensors> given) const;

  const ModelPair& models_;
  std::optional<std::vector<NamedTensors>> perturbed_;
};

/// Whether the new model's `tensor` is not much further from the original's than a variant is.
bool isWithinRoundingNoise(const std::string& tensor, const Outcome& outcome);

}  // namespace onnxopt::verification
