#include "passes/precision/blocks/block_weights.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ir/tensor/half.h"
#include "passes/precision/blocks/block_rounding.h"
#include "passes/precision/exact_values.h"

namespace onnxopt::precision::blocks {
namespace {

using Eigen::Index;
using Columns = std::vector<Index>;

/// A smaller table holds positions or types, costs little, and is read for every token.
constexpr int64_t kFewestTokens = 1025;

/// Whether the features of the weight lie along its second axis, as those of a table do.
bool hasFeaturesLast(const WeightReaders& readers) {
  return readers.products.empty() || readers.products.front().transposes;
}

/// Whether the weight has a column for each token, as a table and an LM head have.
bool isVocabulary(const WeightReaders& readers) {
  constexpr int kMostSteps = 8;
  if (readers.weight->constant()->dims()[hasFeaturesLast(readers) ? 0 : 1] < kFewestTokens)
    return false;
  if (!readers.lookups.empty()) return true;
  const Node* node = readers.products.front().node;
  for (int step = 0; step < kMostSteps && node->output() != nullptr; ++step) {
    node = node->output()->soleUser();
    if (node == nullptr || isLayer(node->op())) return false;
    if (node->is(Op::Return)) return true;
  }
  return false;
}

std::span<float> elementsOf(Matrix& matrix) {
  return {matrix.data(), static_cast<size_t>(matrix.size())};
}

Matrix matrixOf(const Tensor& tensor) {
  Matrix matrix(tensor.dims()[0], tensor.dims()[1]);
  readFloats(tensor, 0, elementsOf(matrix));
  return matrix;
}

/// The usable rows, each divided by its length if `normalizes`.
Matrix inputsOf(const InputStatistics& statistics, bool normalizes) {
  Index count = 0;
  for (const TensorPtr& part : statistics.rows) count += part->dims()[0];
  const size_t features = statistics.factors.size();
  Matrix inputs(count, features);
  count = 0;
  for (const TensorPtr& part : statistics.rows) {
    const Matrix rows = matrixOf(*part);
    for (const auto& row : rows.rowwise()) {
      const float length = usableLengthOf({row.data(), features});
      if (length > 0) inputs.row(count++) = row / (normalizes ? length : 1);
    }
  }
  inputs.conservativeResize(count, Eigen::NoChange);
  return inputs;
}

/// The columns of an LM head, those of the likeliest tokens first. The roots of the probabilities
/// count, which favours tokens that fit many places over those that the samples happen to have.
Columns columnsByLikelihood(const Matrix& head, const Matrix& inputs) {
  constexpr Index kBatches = 8;
  constexpr Index kBatchSize = 64;
  const Index stride = std::max<Index>(inputs.rows() / kBatches / kBatchSize, 1) | 1;
  const Matrix taken = inputs(Eigen::seq(0, inputs.rows() - 1, stride), Eigen::placeholders::all);
  Eigen::RowVectorXf scores = Eigen::RowVectorXf::Zero(head.cols());
  for (Index first = 0; first < taken.rows(); first += kBatchSize) {
    Matrix logits = taken.middleRows(first, std::min(kBatchSize, taken.rows() - first)) * head;
    for (auto row : logits.rowwise()) {
      row = ((row.array() - row.maxCoeff()) / 2).exp();
      if (row.allFinite()) scores += row.normalized();
    }
  }
  Columns columns(head.cols());
  std::iota(columns.begin(), columns.end(), 0);
  std::ranges::stable_sort(columns, std::greater(), [&](Index column) { return scores[column]; });
  return columns;
}

TensorPtr placesOf(const Columns& columns) {
  Ints places(columns.size());
  for (int64_t i = 0; i < std::ssize(columns); ++i) places[columns[i]] = i;
  return Tensor::fromInts(DType::Int32, {std::ssize(places)}, places);
}

/// Stores matrices as tensors.
class Packer {
 public:
  Packer(ChunkWriter& writer, bool transposes) : writer_(writer), transposes_(transposes) {}

  BlockTensors pack(RoundedBlocks blocks, DType dtype) const {
    if (transposes_) {
      blocks.elements.transposeInPlace();
      blocks.zeroPoints.transposeInPlace();
      blocks.scales.transposeInPlace();
    }
    const TensorPtr scales = tensorOf(blocks.scales, DType::Float);
    return {packCodes(blocks.elements, dtype),
            blocks.hasHalfScales ? roundedToHalves(*scales, writer_) : scales,
            packCodes(blocks.zeroPoints, dtype)};
  }

  template <typename Elements>
  static TensorPtr tensorOf(const Elements& matrix, DType dtype) {
    return Tensor::fromBytes(dtype, {matrix.rows(), matrix.cols()},
                             {reinterpret_cast<const char*>(matrix.data()),
                              matrix.size() * sizeof(typename Elements::Scalar)});
  }

 private:
  TensorPtr packCodes(const Codes& codes, DType dtype) const {
    const Index perByte = 8 / bitWidth(dtype);
    const auto fill = [&](Chunk chunk, char* out) {
      for (Index i = 0; i < chunk.count; ++i) {
        const Index first = (chunk.first + i) * perByte;
        const int high = perByte == 2 && first + 1 < codes.size() ? codes.data()[first + 1] : 0;
        out[i] = static_cast<char>(codes.data()[first] + (16 * high));
      }
    };
    const TensorPtr bytes = writer_.generate(DType::UInt8, {(codes.size() + perByte - 1) / perByte},
                                             kElementsPerChunk, fill);
    return std::make_shared<const Tensor>(dtype, Ints{codes.rows(), codes.cols()},
                                          bytes->storage());
  }

  ChunkWriter& writer_;
  bool transposes_;
};

}  // namespace

bool suitsBlocks(const WeightReaders& readers) {
  const Tensor& weight = *readers.weight->constant();
  if (!readers.isConverted() || !readers.operands.empty() || weight.isMissing()) return false;
  const bool featuresLast = hasFeaturesLast(readers);
  // The runtime fuses a weight only into its sole reader within a graph.
  absl::flat_hash_set<const Graph*> graphs;
  for (const WeightReaders::Product& product : readers.products) {
    if (product.transposes != featuresLast || !graphs.insert(&product.node->graph()).second)
      return false;
  }
  const auto gathers = [](const Node* lookup) { return lookup->is(Op::Gather); };
  return weight.dims()[featuresLast ? 1 : 0] % kBlockSize == 0 &&
         (readers.lookups.empty() ||
          (featuresLast && isVocabulary(readers) && std::ranges::all_of(readers.lookups, gathers)));
}

BlockWeights::BlockWeights(ChunkWriter writer, std::shared_ptr<const Smoothing> smoothing,
                           bool realistic)
    : writer_(std::move(writer)), smoothing_(std::move(smoothing)), realistic_(realistic) {}

BlockWeights::~BlockWeights() = default;

const InputStatistics* BlockWeights::statisticsOf(const WeightReaders& readers) const {
  return smoothing_->of(readers.weight->constant(), hasFeaturesLast(readers));
}

size_t BlockWeights::inputKeyOf(const WeightReaders& readers) const {
  const InputStatistics* statistics = statisticsOf(readers);
  return statistics != nullptr ? statistics->index : SIZE_MAX;
}

const BlockWeight* BlockWeights::of(const WeightReaders& readers, int64_t spareElements) {
  const auto [entry, isNew] = rounded_.try_emplace(readers.weight->constant());
  if (isNew) entry->second = round(readers, spareElements);
  return entry->second.get();
}

/// Null with so few rows that the weights would only learn those by heart.
const Compensation* BlockWeights::compensationFor(const InputStatistics& statistics,
                                                  const FeatureTransform& transform) {
  constexpr Index kMostFeaturesPerRow = 4;
  if (std::exchange(compensated_, &statistics) == &statistics) return compensation_.get();
  compensation_.reset();
  Matrix inputs = inputsOf(statistics, /*normalizes=*/true);
  if (inputs.rows() * kMostFeaturesPerRow < inputs.cols()) return nullptr;
  // Up to a constant, the rotation of an input is that of a weight.
  std::vector<float> inverses = statistics.factors;
  for (float& factor : inverses) factor = 1 / factor;
  inputs.transposeInPlace();
  transformRows(elementsOf(inputs), {transform.features, transform.block, inverses});
  inputs.transposeInPlace();
  compensation_ = std::make_unique<Compensation>(inputs, writer_.threads());
  return compensation_.get();
}

std::unique_ptr<BlockWeight> BlockWeights::round(const WeightReaders& readers,
                                                 int64_t spareElements) {
  constexpr Index kColumnsPerWideOne = 6;
  Matrix matrix = matrixOf(*readers.weight->constant());
  if (hasFeaturesLast(readers)) matrix.transposeInPlace();
  const Index features = matrix.rows();
  const auto isInBranch = [](const auto& product) {
    return product.node->graph().owner() != nullptr;
  };
  // It is rotated even without statistics: the runtime's kernel drops a lone NaN, but not the whole
  // block that a rotation makes of it.
  auto weight = std::make_unique<BlockWeight>(
      BlockWeight{.transform = {features, kBlockSize},
                  .isTransposed = !readers.lookups.empty() ||
                                  std::ranges::any_of(readers.products, isInBranch)});

  const InputStatistics* statistics = statisticsOf(readers);
  const bool isMeasured = statistics != nullptr && realistic_;
  Columns columns;
  if (isMeasured && isVocabulary(readers))
    columns = columnsByLikelihood(matrix, inputsOf(*statistics, /*normalizes=*/false));
  if (statistics != nullptr) weight->transform.factors = statistics->factors;
  transformRows(elementsOf(matrix), weight->transform);
  if (isVocabulary(readers)) {
    const Matrix mean = matrix.rowwise().mean();
    matrix.colwise() -= mean.col(0);
    weight->mean = Packer::tensorOf(mean, DType::Float);
  }
  if (!(matrix * 2).allFinite()) return nullptr;

  const Compensation* compensation =
      isMeasured ? compensationFor(*statistics, weight->transform) : nullptr;
  const auto addPart = [&](const Matrix& part, DType dtype) {
    weight->parts.push_back(
        Packer(writer_, weight->isTransposed)
            .pack(roundInBlocks(part, bitWidth(dtype), compensation, writer_.threads()), dtype));
  };
  const Index wide = std::min(std::ssize(columns) / kColumnsPerWideOne, spareElements / features);
  if (wide == 0) {
    addPart(matrix, DType::UInt4);
    return weight;
  }
  // In order, each part is read from front to back when the columns are put back in place.
  const auto narrow = std::ranges::rotate(columns, columns.begin() + wide).begin();
  std::sort(columns.begin(), narrow);
  std::sort(narrow, columns.end());
  addPart(matrix(Eigen::placeholders::all, Columns(columns.begin(), narrow)), DType::UInt4);
  addPart(matrix(Eigen::placeholders::all, Columns(narrow, columns.end())), DType::UInt8);
  weight->places = placesOf(columns);
  return weight;
}

}  // namespace onnxopt::precision::blocks
