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

/// Products of one input get the same block, so that they can share it. Held ones count too, so
/// that holding one does not change the others.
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
  ReaderSorter(Value& weight, const Holds& holds)
      : tensor_(*weight.constant()), holds_(holds), readers_{.weight = &weight} {}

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
  bool isHeld(const Node& node) const { return holds_.of(node) != Hold::None; }

  /// Returns whether the reader can do without the floats.
  bool take(const Use& use) {
    Node& node = use.user();
    if (isHeld(node)) return false;
    const bool isMatrix = tensor_.rank() == 2;
    if (isMatrix && isSecondFactor(use)) return takeProduct(node, false);
    if (isMatrix && node.is(Op::Transpose) && permutationOf(node) == Ints{1, 0}) {
      bool takesAll = true;
      for (const Use& next : node.output()->uses())
        takesAll &= isSecondFactor(next) && !isHeld(next.user()) && takeProduct(next.user(), true);
      return takesAll;
    }
    if (isMatrix && use.index() == 0 && takesWholeRows(node)) {
      readers_.lookups.push_back(&node);
      return isLargeWeight(readers_.weight) && tensor_.dims()[1] >= kShortestRow;
    }
    if (!isWeightOfLayer(use)) return false;
    readers_.operands.push_back({&node, use.index()});
    const auto row = std::span(tensor_.dims()).subspan(scaledAxesOf(tensor_, node));
    return tensor_.elementCount() >= kFewestStoredElements && elementCountOf(row) >= kShortestRow;
  }

  bool takeProduct(Node& product, bool transposed) {
    const bool transposes = transposed != (product.intAttribute("transB", 0) != 0);
    if (!isLargeWeight(readers_.weight) || std::ranges::min(tensor_.dims()) < kShortestSide) {
      ++readers_.smallProducts;
      return false;
    }
    if (tensor_.dims()[transposes ? 1 : 0] > kLongestSum) return false;
    readers_.products.push_back({&product, transposes});
    return true;
  }

  const Tensor& tensor_;
  const Holds& holds_;
  WeightReaders readers_;
};

}  // namespace

std::vector<WeightReaders> weightReadersOf(const Model& model, const Holds& holds) {
  std::vector<WeightReaders> all;
  for (Value* constant : model.constants()) {
    const TensorPtr& tensor = constant->constant();
    if (tensor != nullptr && tensor->rank() >= 2 && isFloat(tensor->dtype()) &&
        tensor->dtype() != DType::Double) {
      all.push_back(ReaderSorter(*constant, holds).sort());
    }
  }
  chooseBlocks(all);
  return all;
}

size_t scaledAxesOf(const Tensor& weight, const Node& reader) {
  const bool holdsMatrices = isProduct(reader.op()) || flowOf(reader.op()) == Flow::Recurrence;
  return holdsMatrices ? weight.rank() - 1 : 1;
}

}  // namespace onnxopt::precision
