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

  /// Whether a variant of `tensor` is itself beyond the tolerance, on any sample.
  bool isChaotic(const std::string& tensor, std::span<const Outcome> outcomes) const;

 private:
  const std::vector<NamedTensors>& perturbed();

  const ModelPair& models_;
  std::optional<std::vector<NamedTensors>> perturbed_;
};

/// Whether the new model's `tensor` is not much further from the original's than a variant is.
bool isWithinRoundingNoise(const std::string& tensor, const Outcome& outcome);

}  // namespace onnxopt::verification
