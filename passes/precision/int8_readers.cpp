#include "passes/precision/int8_readers.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

#include "ir/ops/operands.h"
#include "passes/precision/exact_values.h"

namespace onnxopt::precision {
namespace {

/// Quantizing an activation and scaling a result each cost as much as some dozen multiply-adds, so
/// a product with a shorter side loses.
constexpr int64_t kShortestSide = 64;
/// More products of 127 by 127 could overflow an int32.
constexpr int64_t kLongestSum = 1 << 17;
/// Shorter rows would be mostly scale.
constexpr int64_t kShortestRow = 32;
constexpr int64_t kFewestStoredElements = 1 << 12;

bool isSecondFactor(const Use& use) {
  return (use.user().is(Op::MatMul) || use.user().is(Op::Gemm)) && use.index() == 1 &&
         use.user().output() != nullptr;
}

bool takesWholeRows(const Node& node) {
  if (node.output() == nullptr) return false;
  if (node.is(Op::Gather)) return axisOf(node) == 0;
  const auto ranges = node.is(Op::Slice) ? rangesOf(node) : std::nullopt;
  return ranges && ranges->size() == 1 && ranges->front().axis == 0;
}

/// Not a bias, a mask or a state.
bool isWeightOfLayer(const Use& use) {
  const Op op = use.user().op();
  if (isProduct(op)) return use.index() <= 1;
  if (flowOf(op) == Flow::Recurrence) return use.index() == 1 || use.index() == 2;
  return isWeightedLayer(use.user()) && flowOf(op) != Flow::Attention &&
         use.index() == weightIndex(op);
}

FilterLayout filterLayoutOf(const Tensor& weight, const Use& use) {
  const Node& layer = use.user();
  Ints dims = weight.dims();
  const size_t rank = dims.size();
  if (layer.is(Op::ConvTranspose)) {
    // Its weight is [input channels, output channels of a group, ...].
    const int64_t groups = layer.intAttribute("group", 1);
    if (groups <= 1 || dims[0] % groups != 0) return {dims, 1, 0};
    dims[0] /= groups;
    dims.insert(dims.begin(), groups);
    return {dims, 2, 1};
  }
  if (!isProduct(layer.op()) && flowOf(layer.op()) != Flow::Recurrence) return {dims};
  const bool isSecond = use.index() == 1;
  const bool isTransposed = layer.intAttribute(isSecond ? "transB" : "transA", 0) != 0;
  const bool sumsColumns = (layer.is(Op::MatMul) || layer.is(Op::Gemm)) && isSecond != isTransposed;
  return {dims, rank - 1, sumsColumns ? std::optional(rank - 2) : std::nullopt};
}

int64_t outputWidthOf(const Node& product) {
  const int64_t axis = product.intAttribute("transB", 0) != 0 ? 0 : -1;
  return dimensionOf(product.input(weightIndex(product.op())), axis).constant().value_or(0);
}

/// A rotation takes `block` multiply-adds in float for each feature. The block is the largest for
/// which that is little beside the `outputs` that the products take in 8 bits.
int64_t rotationBlockFor(int64_t features, int64_t outputs) {
  // Kernels are no faster on blocks under 16, and much slower under 8.
  const int64_t affordable = outputs >= 4096 ? 32 : outputs >= 512 ? 16 : 1;
  const int64_t block = std::gcd(features, affordable);
  return block >= 8 ? block : 1;
}

/// Products of one input get the same block, so that they can share it. Kept ones count too, so
/// that keeping one does not change the others.
void chooseBlocks(std::vector<WeightReaders>& all) {
  absl::flat_hash_map<const Value*, int64_t> outputsByInput;
  for (WeightReaders& readers : all) {
    for (WeightReaders::Product& product : readers.products) {
      const auto [outputs, isNew] = outputsByInput.try_emplace(product.node->input(0), 0);
      if (isNew) {
        for (const Use& use : outputs->first->uses()) {
          if (use.index() == 0 && isProduct(use.user().op()) && isWeightedLayer(use.user()))
            outputs->second += outputWidthOf(use.user());
        }
      }
      const int64_t features = readers.weight->constant()->dims()[product.transposes ? 1 : 0];
      product.block = rotationBlockFor(features, outputs->second);
    }
  }
}

class ReaderSorter {
 public:
  ReaderSorter(Value& weight, const FloatNodes& kept)
      : tensor_(*weight.constant()), kept_(kept), readers_{.weight = &weight} {}

  WeightReaders sort() {
    bool needsFloats = false;
    for (const Use& use : readers_.weight->uses()) needsFloats |= !take(use);
    if (needsFloats) {
      readers_.lookups.clear();
      readers_.operands.clear();
    }
    return std::move(readers_);
  }

 private:
  bool isKept(const Node& node) const { return kept_.of(node) != KeepFloat::Nothing; }

  /// Returns whether the reader can do without the floats.
  bool take(const Use& use) {
    Node& node = use.user();
    if (isKept(node)) return false;
    const bool isMatrix = tensor_.rank() == 2;
    if (isMatrix && isSecondFactor(use)) return takeProduct(node, false);
    if (isMatrix && node.is(Op::Transpose) && permutationOf(node) == Ints{1, 0}) {
      bool takesAll = true;
      for (const Use& next : node.output()->uses())
        takesAll &= isSecondFactor(next) && !isKept(next.user()) && takeProduct(next.user(), true);
      return takesAll;
    }
    if (isMatrix && use.index() == 0 && takesWholeRows(node)) {
      readers_.lookups.push_back(&node);
      return isWorthRounding(readers_.weight) && takeLayout({tensor_.dims()});
    }
    if (!isWeightOfLayer(use)) return false;
    readers_.operands.push_back({&node, use.index()});
    return tensor_.elementCount() >= kFewestStoredElements &&
           takeLayout(filterLayoutOf(tensor_, use));
  }

  /// One set of scales must suit all readers.
  bool takeLayout(const FilterLayout& layout) {
    if (!readers_.layout) readers_.layout = layout;
    return readers_.layout == layout && layout.filterSize() >= kShortestRow;
  }

  bool takeProduct(Node& product, bool transposed) {
    const bool transposes = transposed != (product.intAttribute("transB", 0) != 0);
    if (!isWorthRounding(readers_.weight) || std::ranges::min(tensor_.dims()) < kShortestSide) {
      ++readers_.smallProducts;
      return false;
    }
    if (tensor_.dims()[transposes ? 1 : 0] > kLongestSum) return false;
    readers_.products.push_back({&product, transposes});
    return true;
  }

  const Tensor& tensor_;
  const FloatNodes& kept_;
  WeightReaders readers_;
};

}  // namespace

std::vector<WeightReaders> weightReadersOf(const Model& model, const FloatNodes& kept) {
  std::vector<WeightReaders> all;
  for (Value* constant : model.constants()) {
    const TensorPtr& tensor = constant->constant();
    if (tensor != nullptr && tensor->rank() >= 2 && isFloat(tensor->dtype()) &&
        tensor->dtype() != DType::Double) {
      all.push_back(ReaderSorter(*constant, kept).sort());
    }
  }
  chooseBlocks(all);
  return all;
}

}  // namespace onnxopt::precision
