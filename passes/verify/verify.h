#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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
  /// If both are absent, the tolerance suits each output's type, magnitude and sensitivity.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
  uint64_t seed = 0;
  /// For reduced precision: in place of a tolerance, each output's largest relative L2 error.
  std::optional<double> maxRelativeError = {};
  /// Whether to compare with the runtime's optimizations on as well.
  bool asDeployed = true;
  /// Whether to look for the first value that differs.
  bool locates = true;
  /// Another libonnxruntime, or empty for ours.
  std::filesystem::path runtime = {};
  /// For each loading and each run of a model.
  double timeoutSeconds = 600;
  /// 0 for all cores.
  unsigned threads = 0;
  /// Optional. Hears of each step as it begins.
  std::function<void(std::string_view)> progress = {};
};

struct OutputComparison {
  std::string name;
  double largestError = 0;
  /// Empty if the output matched on every sample.
  std::string mismatch = {};
  /// For a float output, with VerifyOptions::maxRelativeError. See Deviation.
  std::optional<double> relativeError = {};
  std::optional<double> cosine = {};
  /// Only if its name says that it holds logits.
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
enum class Fault : uint8_t { NoneFound, Always, AsDeployed };

/// All text is safe to print.
struct Verdict {
  bool passed = false;
  /// Why it did not pass: a mismatch, or a comparison that could not be made.
  std::string failure = {};
  Fault fault = Fault::NoneFound;
  std::optional<FirstDifference> firstDifference = {};
  /// The rules and passes without which the result of a run is verified.
  std::vector<std::string> skipPasses = {};
  /// A line per sample: its file, or what was generated.
  std::vector<std::string> samples = {};
  std::vector<OutputComparison> outputs = {};
  std::vector<std::string> notes = {};
  std::vector<std::string> warnings = {};
};

/// Runs both models on `sampleFiles`, or on generated inputs if there are none, and compares their
/// outputs. Each runs in a child process, one at a time. It may edit `reference`, and leaves
/// `candidate` as it found it.
Verdict compareModels(Model& reference, Model& candidate,
                      std::span<const std::filesystem::path> sampleFiles,
                      const VerifyOptions& options,
                      std::span<const std::shared_ptr<const IntendedChange>> changes = {});

}  // namespace onnxopt
