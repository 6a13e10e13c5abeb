#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/tensor/tensor.h"

namespace onnxopt {

struct TensorStatistics {
  uint64_t zeros = 0;
  uint64_t nans = 0;
  uint64_t infinities = 0;
  /// Over the finite elements, and absent if there are none.
  std::optional<double> min = {};
  std::optional<double> max = {};

  struct Bin {
    double from;
    uint64_t count;
  };
  /// Of the finite elements, in bins of equal width, which is whole for an integer type.
  std::vector<Bin> histogram = {};
};

/// Reads the tensor twice, a piece at a time. Absent unless its data is there and is real numbers.
std::optional<TensorStatistics> statisticsOf(const Tensor& tensor, size_t maxBins);

}  // namespace onnxopt
