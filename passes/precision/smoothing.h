#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "passes/measure/activations.h"
#include "passes/precision/int8_readers.h"

namespace onnxopt::precision {

/// What samples showed of the inputs of the products that share an input or a weight.
struct InputStatistics {
  /// Its place among those of its Smoothing.
  size_t index = 0;
  measure::Activations rows = {};
  /// How many of the rows are finite and not zero.
  int64_t usableRows = 0;
  /// Each feature is divided by its factor, and its row of each weight is multiplied by it.
  std::vector<float> factors = {};
  /// By how much the factors are expected to divide the squared error of rounding.
  double gain = 1;
};

/// Evens out the sizes of features between activations and weights, so that both lose less to
/// rounding. Copies of the model share its answers, as they share their tensors.
class Smoothing {
 public:
  /// Knows no product.
  Smoothing() = default;
  /// Runs `model` on `samples`, and keeps about `mostRows` of each input. Throws RuntimeRefusal.
  Smoothing(const Model& model, const FloatNodes& kept, const measure::SampleSet& samples,
            int64_t mostRows, const measure::Runner& runner);

  /// Null if no sample reached a product by `weight`, or by its transpose if `transposes`.
  const InputStatistics* of(const TensorPtr& weight, bool transposes) const;

 private:
  std::vector<InputStatistics> all_;
  absl::flat_hash_map<std::pair<TensorPtr, bool>, size_t> indices_;
};

/// The length of a row, or 0 if it is not finite. Statistics divide each row by it, so that a few
/// huge tokens do not rule them.
float usableLengthOf(std::span<const float> row);

}  // namespace onnxopt::precision
