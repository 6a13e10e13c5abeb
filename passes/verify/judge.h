#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "passes/measure/comparison.h"
#include "passes/measure/deviation.h"
#include "passes/verify/verify.h"

namespace onnxopt::verification {

/// What two models gave for one sample.
struct Outcome {
  NamedTensors expected;
  NamedTensors actual;
  /// What the original gave when it rounded differently.
  std::vector<NamedTensors> variants = {};
};

struct Finding {
  /// The name of an output, or of a part of one.
  std::string tensor;
  size_t sample;
  Difference difference;
};

/// Decides what counts as a mismatch.
class Judge {
 public:
  Judge(const VerifyOptions& options, const Model& reference);

  /// Whether the tolerance is ours to choose, and not the user's.
  bool usesDefaults() const;
  bool originalComputesInHalves() const { return originalHalf_ != DType::Undefined; }
  /// Float16 or BFloat16 if the original computes in one, or an input or output was changed to it.
  DType halfPrecision() const { return half_; }
  /// The type whose rounding a value of `dtype` has been through.
  DType precisionOf(DType dtype) const;

  Difference compare(const Tensor& expected, const Tensor& actual) const;
  /// One for each tensor of each outcome, in order.
  std::vector<Finding> findings(std::span<const Outcome> outcomes) const;
  /// Only the findings that are mismatches.
  std::vector<Finding> mismatches(std::span<const Outcome> outcomes) const;
  /// By the name of each tensor that both sides have.
  std::map<std::string, measure::Deviation> deviationsOf(std::span<const Outcome> outcomes) const;

 private:
  Tolerance toleranceOf(const Tensor& expected) const;
  double allowanceFor(const std::string& name, const Outcome& outcome) const;
  void judgeByRelativeError(std::span<const Outcome> outcomes, std::span<Finding> findings) const;

  const VerifyOptions& options_;
  DType originalHalf_;
  DType half_;
  /// Only with VerifyOptions::maxRelativeError.
  std::map<std::string, measure::OutputKind> kinds_;
};

}  // namespace onnxopt::verification
