#pragma once

#include <limits>

#include "ir/node.h"

namespace onnxopt {

/// Closed bounds on the elements of a tensor. Any element of a float tensor may also be NaN.
struct ValueRange {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

/// Bounds that hold on every run, after rounding too. They come from the nearest producers of
/// `value`, in bounded time. An integer gets the bounds of its type.
ValueRange rangeOf(const Value* value);

/// The largest finite float16, or for any other type the largest finite float.
double largestFiniteOf(DType dtype);

}  // namespace onnxopt
