#pragma once

#include "passes/precision/calibrated/grids.h"

namespace onnxopt::precision::calibrated {

/// The constants of an integer convolution, for channels as wide as its grids.
struct Filters {
  /// Int8, symmetric about zero.
  TensorPtr elements;
  /// For each filter: a float, an int32 in steps of the input's scale times that, and this step.
  TensorPtr scales;
  TensorPtr biases;
  TensorPtr biasScales;
  int64_t groups = 1;
};

/// Rounds the weight of `step`, with the factors of both grids folded in. The bias makes up for
/// what that does to an input whose channels have these `means`.
///
/// Without VNNI, x86 kernels add the products of two neighbouring inputs in 16 bits. Those two
/// weights sum to at most 128 in magnitude, so nothing saturates.
Filters roundFilters(const Step& step, const Grid& input, const Grid& output,
                     std::span<const double> means);

}  // namespace onnxopt::precision::calibrated
