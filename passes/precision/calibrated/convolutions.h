#pragma once

#include "passes/measure/runner.h"
#include "passes/precision/calibrated/filters.h"

namespace onnxopt::precision::calibrated {

/// Static quantization of the convolutions of one model, and of the nodes between them.
class Convolutions {
 public:
  /// Measures `model`, which is sorted and typed, chooses the grids and rounds the filters.
  /// Throws RuntimeRefusal.
  Convolutions(Model& model, const FloatNodes& kept, const measure::SampleSet& samples,
               const measure::Runner& runner);

  /// The Conv nodes that gain from 8 bits.
  std::vector<const Node*> nodes() const;

  /// Rewrites the model that was measured or a clone of it, but for the nodes in `kept`. Returns
  /// how many convolutions then compute in 8 bits. It leaves dead code, and the graphs unsorted.
  /// Unless it is a probe, regions that `kept` leaves too small to gain stay in float as well.
  size_t emit(Model& target, const FloatNodes& kept, bool isProbe) const;

 private:
  const Model& model_;
  Network network_;
  /// By activation.
  std::vector<Grid> grids_;
  /// By step. For a HardSwish, those of its gate.
  std::vector<Filters> filters_;
};

}  // namespace onnxopt::precision::calibrated
