#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "passes/framework/pass.h"
#include "passes/precision/plan.h"

namespace onnxopt::precision {

inline constexpr std::string_view kConvertingWeights = "Converting weights";

/// Told how much of a long task is done.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

/// Rewrites layers as a plan says, in models that are sorted and typed. It remembers the weights
/// that it has rounded, so that each further TrialModel costs little.
class Emitter {
 public:
  virtual ~Emitter() = default;

  /// The layers that it can convert, each with the fewest bits that suit it. With all of them in
  /// float, emit changes nothing.
  virtual std::vector<Layer> layersOf(const Model& model, const FloatNodes& kept) = 0;
  /// Returns the number of changes. Throws UsageError if the opset is too old.
  virtual size_t emit(Model& model, const Plan& plan, PassReport& report,
                      const Progress& progress) = 0;
  /// emit, only to see the error of the layers that are not kept, whether or not they gain.
  virtual void emitProbe(Model& model, const Plan& plan) {
    PassReport ignored;
    emit(model, plan, ignored, [](uint64_t, uint64_t) {});
  }
  /// Whether activations between convolutions are rounded too.
  virtual bool quantizesConvolutions() const { return false; }
};

/// Throws a UsageError that names the option to use, unless the model has `opset`.
void requireOpset(const Model& model, int64_t opset, std::string_view precision);

/// Warns that `weights`, whose data is missing or not finite, stay in float.
void warnOfUnusableWeights(std::span<const Value* const> weights, PassReport& report);

}  // namespace onnxopt::precision
