#pragma once

#include <vector>

#include "ir/tensor/tensor.h"

namespace onnxopt::measure {

/// The numbers of a tensor, in row-major order.
struct Numbers {
  Ints dims;
  std::vector<double> elements;
};

/// Two lists of selected items, such as detections, put into the same order.
struct MatchedRows {
  /// Matrices with a row for each item that both lists have.
  Numbers expected;
  Numbers actual;
  /// The length of the longer list, summed over the batch.
  size_t longest = 0;
};

/// Pairs each slice along `axis` with the nearest one of the other tensor, within each item of the
/// batch. A pair may differ by `tolerance` times its length. The other axes must have equal sizes.
MatchedRows matchRows(const Numbers& expected, const Numbers& actual, size_t axis,
                      double tolerance);

}  // namespace onnxopt::measure
