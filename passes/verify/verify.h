#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "passes/measure/baseline.h"
#include "passes/verify/port_changes.h"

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
  /// Replaces what the original gave for a sample, where another model knows better.
  virtual void replaceExpected(const measure::Runner& /*runner*/, const NamedTensors& /*feed*/,
                               NamedTensors& /*expected*/,
                               std::vector<std::string>& /*notes*/) const {}
  /// Edits both results so that they are equal if the pass was right. May add notes for the user.
  virtual void reconcile(const NamedTensors& /*feed*/, NamedTensors& /*expected*/,
                         NamedTensors& /*actual*/, std::vector<std::string>& /*notes*/) const {}
};
using IntendedChanges = std::vector<std::shared_ptr<const IntendedChange>>;

struct VerifyOptions {
  /// If both are absent, the tolerance suits each output's type, magnitude and sensitivity.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
  uint64_t seed = 0;
  /// Optional. A model with narrower inputs than the original's, which size generated samples.
  const Model* sizedLike = nullptr;
  /// In place of a tolerance, the error that each output may have; see measure::Deviation.
  std::optional<double> maxRelativeError = {};
  /// Whether to compare with the runtime's optimizations on as well.
  bool asDeployed = true;
  /// Whether to look for the first value that differs.
  bool locates = true;
  PortChanges ports = {};
  measure::Runner runner = {};
};

struct OutputComparison {
  std::string name;
  double largestError = 0;
  /// Empty if the output matched on every sample.
  std::string mismatch = {};
  /// The relative error, if VerifyOptions::maxRelativeError is set.
  std::optional<double> relativeError = {};
  /// The cosine similarity of a float output, if VerifyOptions::maxRelativeError is set.
  std::optional<double> cosine = {};
  /// The share of equal top-1 labels, if the output's name says that it holds logits.
  std::optional<double> top1Agreement = {};
};

/// The first value that both models have and compute differently, on the way to a mismatch.
struct FirstDifference {
  std::string value;
  /// The name, which may be empty, and the operator of the new model's node.
  std::string node;
  std::string op;
  double largestError = 0;
};

/// When the new model goes wrong.
enum class FailureMode : uint8_t { NoneFound, Always, AsDeployed };

/// All text is safe to print.
struct Verdict {
  bool passed = false;
  /// Why it did not pass: a mismatch, or a comparison that could not be made.
  std::string failure = {};
  FailureMode failureMode = FailureMode::NoneFound;
  std::optional<FirstDifference> firstDifference = {};
  /// The rules and passes without which the result of a run is verified.
  std::vector<std::string> skipPasses = {};
  /// A line per sample: its file, or what was generated.
  std::vector<std::string> samples = {};
  std::vector<OutputComparison> outputs = {};
  std::vector<std::string> notes = {};
  std::vector<std::string> warnings = {};

  /// The largest relativeError of an output. Infinite if the models were not compared.
  double largestRelativeError() const;
};

/// Compares any number of models with an original, which runs only once. Each model runs in a child
/// process, one at a time.
class Verifier {
 public:
  /// Runs `reference` on `sampleFiles`, or on generated inputs if there are none. It may edit the
  /// model, which must outlive the verifier. Throws Error only for a file that cannot be read.
  Verifier(Model& reference, std::span<const std::filesystem::path> sampleFiles,
           const VerifyOptions& options, IntendedChanges changes = {});

  /// Null if the original does not run.
  const measure::SampleSet* samples() const { return baseline_ ? &baseline_->samples : nullptr; }

  /// Leaves `candidate` as it found it. `options` may differ from the first in what must match.
  Verdict compare(Model& candidate, const VerifyOptions& options) const;
  /// The largest error of an output on up to eight of the samples, from one loading of `candidate`.
  /// Infinite if it does not run.
  double estimateError(Model& candidate, const VerifyOptions& options) const;

 private:
  Model& reference_;
  IntendedChanges changes_;
  std::optional<measure::Baseline> baseline_;
  /// Why there is no baseline.
  std::string failure_;
};

/// One comparison by a Verifier, after a check that both models have the same inputs and outputs.
Verdict compareModels(Model& reference, Model& candidate,
                      std::span<const std::filesystem::path> sampleFiles,
                      const VerifyOptions& options, IntendedChanges changes = {});

}  // namespace onnxopt
