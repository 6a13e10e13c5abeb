#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "passes/framework/pass.h"
#include "passes/precision/plan.h"

namespace onnxopt::precision {

/// Told how much of a long task is done.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

/// Rewrites the layers of one scheme, in models that are sorted and typed. It remembers the weights
/// that it has rounded, so that each further TrialModel costs little.
class Emitter {
 public:
  virtual ~Emitter() = default;

  virtual Scheme scheme() const = 0;
  /// The layers that can take the scheme, each set to it. With all of them kept, emit changes
  /// nothing.
  virtual std::vector<Layer> layersOf(const Model& model, const FloatNodes& kept) = 0;
  /// Returns the number of changes. Throws UsageError if the opset is too old.
  virtual size_t emit(Model& model, const FloatNodes& kept, PassReport& report,
                      const Progress& progress) = 0;
  /// emit, only to see the error of the layers that are not kept, whether or not they gain.
  virtual void emitProbe(Model& model, const FloatNodes& kept) {
    PassReport ignored;
    emit(model, kept, ignored, [](uint64_t, uint64_t) {});
  }
  /// Whether activations between convolutions are rounded too.
  virtual bool quantizesConvolutions() const { return false; }
};

/// Throws a UsageError that names the option to use, unless the model has `opset`.
void requireOpset(const Model& model, int64_t opset, std::string_view precision);

/// Warns that `weights`, whose data is missing or not finite, stay in float.
void warnOfUnusableWeights(std::span<const Value* const> weights, PassReport& report);

}  // namespace onnxopt::precision
