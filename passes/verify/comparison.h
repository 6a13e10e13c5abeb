#pragma once

#include <optional>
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

/// From here on a number is more likely a mask or a sentinel than a measure of the others.
inline constexpr double kHugeMagnitude = 4096;

/// `tolerance` with its absolute part times the mean magnitude of `expected`, as rounding errors go
/// with the size of what was summed and not with that of the sum.
Tolerance scaledTo(const Tensor& expected, Tolerance tolerance);

/// The distance from 1 to the next number of a float type.
double epsilonOf(DType dtype);

struct Difference {
  /// Infinite where no number can say it: another shape, or NaN on one side.
  double largestError = 0;
  /// Empty if they match. Safe to print.
  std::string mismatch = {};
};

/// NaN matches NaN, and an infinity only itself. Tensors that are not floats must be equal.
Difference compareTensors(const Tensor& expected, const Tensor& actual, Tolerance tolerance);

/// How far an output is from what it should be, over all the samples that were added.
class Deviation {
 public:
  /// Elements that are the same infinity, or both NaN, do not count. Any other that is not finite,
  /// and another shape, make the error infinite.
  void add(const Tensor& expected, const Tensor& actual);

  /// |actual - expected| / |expected|, in the L2 norm.
  double relativeError() const;
  /// The share of elements that are not equal.
  double differingShare() const;
  /// The cosine of the angle between the two.
  double cosine() const;
  /// The share of rows, along the last axis, whose largest element is in the same place. Absent if
  /// no row had two elements.
  std::optional<double> top1Agreement() const;

 private:
  double expectedSquares_ = 0;
  double actualSquares_ = 0;
  double errorSquares_ = 0;
  double products_ = 0;
  size_t elements_ = 0;
  size_t differing_ = 0;
  size_t rows_ = 0;
  size_t agreeingRows_ = 0;
};

/// Whether it has elements, and all of them are NaN.
bool isAllNaN(const Tensor& tensor);

}  // namespace onnxopt
