#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/io/samples/samples.h"

namespace onnxopt {

/// How a pass that changes results on purpose wants them compared.
class IntendedChange {
 public:
  virtual ~IntendedChange() = default;

  /// Makes the original model runnable, or has it give further outputs for reconcile to use.
  virtual void prepareReference(Model& /*reference*/) const {}
  /// What to run in place of a candidate that no runtime can, or null.
  virtual std::unique_ptr<Model> runnableCopy(const Model& /*candidate*/) const { return nullptr; }
  /// Adjusts a generated sample, the `index`th, so that it exercises the change.
  virtual void adjustSample(NamedTensors& /*feed*/, size_t /*index*/) const {}
  /// Edits both results so that they are equal if the pass was right. May add notes for the user.
  virtual void reconcile(const NamedTensors& feed, NamedTensors& expected, NamedTensors& actual,
                         std::vector<std::string>& notes) const = 0;
};

struct VerifyOptions {
  /// Absent for a default that suits each output's element type.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
  uint64_t seed = 0;
};

struct OutputComparison {
  std::string name;
  double largestError = 0;
  /// Empty if the output matched on every sample.
  std::string mismatch = {};
};

/// All text is safe to print.
struct Verdict {
  bool passed = false;
  /// Why it did not pass: a mismatch, or a comparison that could not be made.
  std::string failure = {};
  /// A line per sample: its file, or what was generated.
  std::vector<std::string> samples = {};
  std::vector<OutputComparison> outputs = {};
  std::vector<std::string> notes = {};
};

/// Runs both models on `sampleFiles`, or on generated inputs if there are none, and compares their
/// outputs. It may edit `reference`, and leaves `candidate` as it found it.
Verdict compareModels(Model& reference, Model& candidate,
                      std::span<const std::filesystem::path> sampleFiles,
                      const VerifyOptions& options,
                      std::span<const std::shared_ptr<const IntendedChange>> changes = {});

}  // namespace onnxopt
