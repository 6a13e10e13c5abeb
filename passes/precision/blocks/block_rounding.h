#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <vector>

namespace onnxopt::precision::blocks {

/// How many features of one column share a scale and a zero point.
inline constexpr int64_t kBlockSize = 32;

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Codes = Eigen::Matrix<uint8_t, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// How the rounding error of one feature's weight can be made up for by those of others (GPTQ).
struct Compensation {
  /// From inputs, which have a row for each token. `threads` is 0 for all cores.
  Compensation(const Matrix& inputs, unsigned threads);

  /// The features by rising mean square. They are rounded from the last to the first.
  std::vector<Eigen::Index> order;
  /// In that order, below the diagonal: the share of a row's error that a column's feature takes
  /// on.
  Eigen::MatrixXf shares;
  /// For each feature, what the square of its rounding error costs in the end.
  Eigen::VectorXf costs;
};

/// A weight is (element - zero point) * scale. The last two have a row for each block.
struct RoundedBlocks {
  Codes elements;
  Codes zeroPoints;
  Matrix scales;
  /// Whether float16 holds each scale exactly.
  bool hasHalfScales = false;
};

/// `weight` is finite, and has a row for each feature. Without a `compensation`, each element goes
/// to its nearest level. The result does not depend on `threads`.
RoundedBlocks roundInBlocks(const Matrix& weight, int bits, const Compensation* compensation,
                            unsigned threads);

}  // namespace onnxopt::precision::blocks
