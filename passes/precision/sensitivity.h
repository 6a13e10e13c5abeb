#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace onnxopt::precision {

enum class Trial : uint8_t {
  /// Only shows how sensitive a group of layers is.
  Probe,
  /// Becomes the result if it meets the bound.
  Candidate,
};

/// The error of the model with only these layers converted. It is not NaN.
using ErrorWith = std::function<double(std::span<const size_t> converted, Trial)>;

struct KeptLayers {
  /// The most sensitive first.
  std::vector<size_t> layers = {};
  /// As measured with all others converted.
  double error = 0;
};

/// Chooses layers of little total cost, without which the error is at most `bound`. `costs` has an
/// entry for each layer.
KeptLayers chooseKeptLayers(std::span<const uint64_t> costs, double bound,
                            const ErrorWith& errorWith);

/// How often that may call `errorWith`, which grows with the logarithm of the layers.
size_t mostTrialsFor(size_t layers);

}  // namespace onnxopt::precision
