#pragma once

#include <string>

#include "ir/tensor/tensor.h"

namespace onnxopt {

/// Two numbers match if |actual - expected| <= absolute + relative * |expected|.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// What rounding may do to a deep network that computes in `dtype`.
Tolerance toleranceFor(DType dtype);

/// `tolerance` with its absolute part times the mean magnitude of `expected`, as rounding errors go
/// with the size of what was summed and not with that of the sum.
Tolerance scaledTo(const Tensor& expected, Tolerance tolerance);

/// The distance from 1 to the next number of a float type.
double epsilonOf(DType dtype);

/// How far apart two numbers are: 0 for two NaNs, and infinite if only one is finite.
double errorBetween(double expected, double actual);

struct Difference {
  /// Infinite where no number can say it: another shape, or NaN on one side.
  double largestError = 0;
  /// Empty if they match. Safe to print.
  std::string mismatch = {};
};

/// NaN matches NaN, and an infinity only itself. Tensors that are not floats must be equal.
Difference compareTensors(const Tensor& expected, const Tensor& actual, Tolerance tolerance);

/// Whether it has elements, and all of them are NaN.
bool isAllNaN(const Tensor& tensor);

}  // namespace onnxopt
