#include "passes/precision/blocks/block_rounding.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <numeric>

#include "ir/tensor/half.h"
#include "ir/tensor/parallel.h"

// For inputs X and rounding errors e, a column's error is |X e|^2 = |L^T e|^2, with X^T X = L L^T.
// Element k of L^T e depends on e_k and later errors alone. So going backwards, each weight can be
// rounded towards the value that cancels those. This is GPTQ without the inverse of the Hessian.

namespace onnxopt::precision::blocks {
namespace {

using Eigen::Index;
using Row = Eigen::Array<float, 1, Eigen::Dynamic>;

/// Columns are independent, and this many make a task.
constexpr Index kPanelWidth = 128;
/// The scale of a block of zeros: the least normal float16.
constexpr float kIdleScale = 0x1p-14F;

/// Calls `work(first, count)` on the panels of `width` columns, each of which takes `cost` steps.
template <typename Work>
void forEachPanel(Index width, int64_t cost, unsigned threads, Work work) {
  const Index panels = (width + kPanelWidth - 1) / kPanelWidth;
  inParallel(panels, panels * cost, threads, [&](int64_t begin, int64_t end) {
    for (Index i = begin; i < end; ++i) {
      // From both ends in turn, so that the threads get equal parts of a triangle.
      const Index first = kPanelWidth * (i % 2 == 0 ? i / 2 : panels - 1 - (i / 2));
      work(first, std::min(kPanelWidth, width - first));
    }
  });
}

/// The scales and zero points of one block of several columns.
struct Grid {
  Row scales;
  Row zeroPoints;
};

/// Tries ranges around that of each column, and fits the scale to the levels that each gives.
Grid searchGrid(const Eigen::Ref<const Matrix>& block,
                const Eigen::Ref<const Eigen::VectorXf>& costs, float topLevel) {
  constexpr int kRanges = 12;
  const auto stretchOf = [](int i) { return 0.95F + (0.02F * static_cast<float>(i)); };
  const Index width = block.cols();
  const Row low = block.colwise().minCoeff().array().min(0);
  const Row range = block.colwise().maxCoeff().array().max(0) - low;
  // In units of the range, no square overflows or vanishes.
  const Row units = (range > std::numeric_limits<float>::min()).select(range, 1.F);
  const Matrix unit = block.array().rowwise() / units;

  Grid best{Row::Constant(width, kIdleScale), Row::Zero(width)};
  Row bestFit = Row::Zero(width);
  Row levels(width);
  for (int i = 0; i < 2 * kRanges; ++i) {
    const float steps = topLevel * stretchOf(i / 2);
    const Row zeroPoints =
        ((-low / units * steps).floor() + static_cast<float>(i % 2)).min(topLevel);
    Row products = Row::Zero(width);
    Row squares = Row::Zero(width);
    for (Index k = 0; k < block.rows(); ++k) {
      levels = (unit.row(k).array() * steps).rint().max(-zeroPoints).min(topLevel - zeroPoints);
      products += costs[k] * levels * unit.row(k).array();
      squares += costs[k] * levels.square();
    }
    // By how much the least-squares scale lowers the squared error. NaN, which loses, for zeros.
    const Row fit = products.square() / squares;
    best.scales = (fit > bestFit).select(products / squares * units, best.scales);
    best.zeroPoints = (fit > bestFit).select(zeroPoints, best.zeroPoints);
    bestFit = (fit > bestFit).select(fit, bestFit);
  }
  return best;
}

/// Rounds `scales` to float16, unless one would lose most of its digits.
bool narrowScales(Matrix& scales) {
  constexpr float kLeast = 0x1p-19F;
  constexpr float kLargest = 0x1p15F;
  if (scales.minCoeff() < kLeast || scales.maxCoeff() > kLargest) return false;
  scales =
      scales.unaryExpr([](float scale) { return static_cast<float>(static_cast<Half>(scale)); });
  return true;
}

/// Rounds some columns of a weight onto the grids that `result` has.
class PanelRounder {
 public:
  PanelRounder(RoundedBlocks& result, Index first, Index count, float topLevel)
      : result_(result), columns_(first, count), topLevel_(topLevel) {}

  void roundToNearest(const Matrix& weight) {
    for (Index k = 0; k < weight.rows(); ++k) round(k, weight(k, columns_));
  }

  void roundWith(const Compensation& compensation, const Matrix& weight) {
    // Errors from beyond a band reach it in one matrix product.
    constexpr Index kBand = 32;
    const Eigen::MatrixXf& shares = compensation.shares;
    const Index features = weight.rows();
    Matrix errors = weight(compensation.order, columns_);
    for (Index end = features; end > 0; end -= kBand) {
      const Index begin = end - kBand;
      Matrix targets = errors.middleRows(begin, kBand);
      targets.noalias() += shares.block(end, begin, features - end, kBand).transpose() *
                           errors.bottomRows(features - end);
      for (Index k = end; k-- > begin;) {
        errors.row(k).array() -= round(compensation.order[k], targets.row(k - begin));
        for (Index j = begin; j < k; ++j) targets.row(j - begin) += shares(k, j) * errors.row(k);
      }
    }
  }

 private:
  /// Returns the numbers that the elements stand for.
  Row round(Index feature, const Row& targets) {
    const Row scales = result_.scales(feature / kBlockSize, columns_);
    const Row zeroPoints = result_.zeroPoints(feature / kBlockSize, columns_).cast<float>();
    const Row levels = ((targets / scales).rint() + zeroPoints).max(0).min(topLevel_);
    result_.elements(feature, columns_) = levels.cast<uint8_t>();
    return (levels - zeroPoints) * scales;
  }

  RoundedBlocks& result_;
  Eigen::ArithmeticSequence<Index, Index> columns_;
  float topLevel_;
};

}  // namespace

Compensation::Compensation(const Matrix& inputs, unsigned threads) : order(inputs.cols()) {
  // Of the mean square. It keeps the weights from fitting what is chance in the samples.
  constexpr float kDamping = 0.2F;
  const Index features = inputs.cols();
  const Row squares = inputs.colwise().squaredNorm();
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index k) { return squares[k]; });
  const Matrix ordered = inputs(Eigen::placeholders::all, order) / std::sqrt(squares.mean());

  shares.setZero(features, features);
  forEachPanel(features, ordered.size() * kPanelWidth, threads, [&](Index first, Index count) {
    shares.block(first, first, features - first, count).noalias() =
        ordered.rightCols(features - first).transpose() * ordered.middleCols(first, count);
  });
  shares.diagonal().array() +=
      kDamping * std::max(1.F, static_cast<float>(features) / static_cast<float>(inputs.rows()));
  const Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>> inPlace(shares);
  costs.resize(features);
  for (Index k = 0; k < features; ++k) {
    const float pivot = shares(k, k);
    costs[order[k]] = pivot * pivot;
    shares.col(k) /= pivot;
  }
}

RoundedBlocks roundInBlocks(const Matrix& weight, int bits, const Compensation* compensation,
                            unsigned threads) {
  const auto topLevel = static_cast<float>((1U << static_cast<unsigned>(bits)) - 1);
  const Index features = weight.rows();
  const Index blocks = features / kBlockSize;
  const Index width = weight.cols();
  const int64_t cost = features * features * kPanelWidth;
  const Eigen::VectorXf costs =
      compensation != nullptr ? compensation->costs : Eigen::VectorXf::Ones(features);
  RoundedBlocks result{Codes(features, width), Codes(blocks, width), Matrix(blocks, width)};
  forEachPanel(width, cost, threads, [&](Index first, Index count) {
    for (Index i = 0; i < blocks; ++i) {
      const Grid grid = searchGrid(weight.block(i * kBlockSize, first, kBlockSize, count),
                                   costs.segment(i * kBlockSize, kBlockSize), topLevel);
      result.scales.row(i).segment(first, count) = grid.scales;
      result.zeroPoints.row(i).segment(first, count) = grid.zeroPoints.cast<uint8_t>();
    }
  });
  result.hasHalfScales = narrowScales(result.scales);
  forEachPanel(width, cost, threads, [&](Index first, Index count) {
    PanelRounder rounder(result, first, count, topLevel);
    if (compensation != nullptr) {
      rounder.roundWith(*compensation, weight);
    } else {
      rounder.roundToNearest(weight);
    }
  });
  return result;
}

}  // namespace onnxopt::precision::blocks
