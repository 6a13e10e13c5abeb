#include "passes/prepack/prepack.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "ir/ops/operands.h"
#include "ir/tensor/chunks.h"
#include "passes/consumers/dequantized_weights.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/fold/constant_folder.h"
#include "passes/framework/rewriter.h"
#include "passes/prepack/preferred_layouts.h"
#include "passes/prepack/stored_weight.h"

namespace onnxopt::prepack {
namespace {

/// Enough for a weight that is cut into one piece per expert.
constexpr size_t kMostReaders = 1024;

bool rearrangesWeight(Op op) { return isRelayout(op) || isReshaping(op) || op == Op::Gather; }

/// Those with one tensor in and one out.
bool rearrangesOneWeight(Op op) {
  return isReshaping(op) || op == Op::Transpose || op == Op::Slice;
}

/// Rules that concern all readers of a value run from this one alone, which keeps them linear.
bool isFirstReader(const Node& node, const Value& value) {
  return &(*value.uses().begin()).user() == &node;
}

bool readsOnlyConstants(const Node& node) {
  return std::ranges::all_of(node.operands(), [](const Use& operand) {
    return operand.value() == nullptr || operand.value()->isConstant();
  });
}

// Slice(w, a), Slice(w, b) -> two constants
// Transpose(w) in each branch of an If -> one constant
//
// No reader releases w alone, but all of them together do.
bool packForAllReaders(Node& node, Rewriter& rewriter, fold::ConstantFolder& folder) {
  const Value* weight = node.input(0);
  if (weight->constant() == nullptr || weight->hasOneUse() || weight->useCount() > kMostReaders ||
      weight->constant()->byteSize() <= rewriter.foldLimit() || !isFirstReader(node, *weight)) {
    return false;
  }
  std::vector<Node*> readers;
  for (const Use& use : weight->uses()) {
    Node* reader = &use.user();
    if (reader->hasSubgraphs() || !readsOnlyConstants(*reader)) return false;
    if (std::ranges::count(readers, reader) == 0) readers.push_back(reader);
  }
  return folder.foldTogether(readers, rewriter);
}

bool isAvailable(const StoredWeight& weight, const Node& reader, Rewriter& rewriter) {
  if (weight.lacksData()) rewriter.noteSkipped(reader, kSkippedForMissingData);
  return !weight.lacksData();
}

/// What `node` makes of `elements` in place of its first operand, or null.
TensorPtr rearranged(const Node& node, const TensorPtr& elements, Rewriter& rewriter) {
  std::vector<TensorPtr> inputs = {elements};
  for (const Use& operand : node.operands().subspan(1)) {
    const Value* value = operand.value();
    if (value != nullptr && value->constant() == nullptr) return nullptr;
    inputs.push_back(value != nullptr ? value->constant() : nullptr);
  }
  const auto results = rewriter.evaluator().evaluate(node, inputs);
  return results ? results->front() : nullptr;
}

/// Whether `readers` of `weight` would lose precision once it needs no rearranging.
bool wouldRoundActivations(const Value* weight, Use::Range readers) {
  return isDequantized(weight) && std::ranges::any_of(readers, isFloatProductBy);
}

// Transpose(DequantizeLinear(w)) -> DequantizeLinear(w')
//
// Exact, because a conversion works element by element, and its scales move with the axes.
bool packBehindConversion(Node& node, Rewriter& rewriter) {
  const auto weight =
      node.input(0)->hasOneUse() ? StoredWeight::behind(node.input(0)) : std::nullopt;
  if (!weight || !weight->isConverted() ||
      wouldRoundActivations(node.input(0), node.output()->uses()) ||
      !isAvailable(*weight, node, rewriter))
    return false;
  Value* packed = nullptr;
  if (node.is(Op::Transpose)) {
    const auto permutation = permutationOf(node);
    if (permutation) packed = weight->transposed(*permutation, rewriter);
  } else if (weight->isConvertedUniformly()) {
    TensorPtr elements = rearranged(node, weight->tensor(), rewriter);
    if (elements != nullptr) packed = weight->withElements(std::move(elements), rewriter);
  }
  if (packed == nullptr) return false;
  rewriter.replaceNode(node, {packed});
  return true;
}

/// Null if an element would overflow or lose precision to underflow.
template <typename T>
TensorPtr scaledAs(const Tensor& tensor, T factor) {
  std::string bytes(tensor.bytes()->view());
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(T)) {
    T element;
    std::memcpy(&element, &bytes[offset], sizeof(T));
    const T product = element * factor;
    if (element != 0 && std::isfinite(element) && !std::isnormal(product)) return nullptr;
    std::memcpy(&bytes[offset], &product, sizeof(T));
  }
  return Tensor::fromBytes(tensor.dtype(), tensor.dims(), std::move(bytes));
}

/// Null for narrower types, whose kernels apply the factor with more precision than they store.
TensorPtr scaled(const Tensor& tensor, float factor) {
  const bool isSingle = tensor.dtype() == DType::Float;
  if (!isSingle && tensor.dtype() != DType::Double) return nullptr;
  bool inRange = true;
  const TensorPtr result = ChunkWriter().map(tensor, [&](const Tensor& chunk) {
    const TensorPtr part =
        isSingle ? scaledAs<float>(chunk, factor) : scaledAs<double>(chunk, factor);
    inRange &= part != nullptr;
    return part != nullptr ? part : chunk.reshaped(chunk.dims());
  });
  return inRange ? result : nullptr;
}

Value* inLayout(const StoredWeight& weight, const Layout& layout, Rewriter& rewriter) {
  if (!layout.permutation.empty()) return weight.transposed(layout.permutation, rewriter);
  TensorPtr elements = weight.isConverted() ? nullptr : scaled(*weight.tensor(), layout.factor);
  return elements != nullptr ? weight.withElements(std::move(elements), rewriter) : nullptr;
}

/// The readers of `value`, if all of them are of this operator and prefer `layout`. Otherwise none.
std::vector<Node*> unanimousReaders(const Value& value, const PreferredLayout& preferred,
                                    const Layout& layout) {
  std::vector<Node*> readers;
  for (const Use& use : value.uses()) {
    Node& reader = use.user();
    if (!reader.is(preferred.op) || use.index() != preferred.operand ||
        preferred.layoutFor(reader) != layout)
      return {};
    readers.push_back(&reader);
  }
  return readers;
}

bool storeAsPreferred(const PreferredLayout& preferred, Node& node, Rewriter& rewriter) {
  Value* operand = node.input(preferred.operand);
  if (!node.is(preferred.op) || operand == nullptr || !isFirstReader(node, *operand)) return false;
  const auto layout = preferred.layoutFor(node);
  const auto weight = layout ? StoredWeight::behind(operand) : std::nullopt;
  if (!weight || wouldRoundActivations(operand, operand->uses())) return false;
  const std::vector<Node*> readers = unanimousReaders(*operand, preferred, *layout);
  if (readers.empty() || !isAvailable(*weight, node, rewriter)) return false;
  // Readers may lie in several subgraphs, all of which see the place of the old conversion.
  if (Node* conversion = operand->producer()) {
    rewriter.setInsertionPoint(conversion->graph(), conversion);
  }
  Value* packed = inLayout(*weight, *layout, rewriter);
  if (packed == nullptr) return false;
  for (Node* reader : readers) {
    rewriter.setInput(*reader, preferred.operand, packed);
    rewriter.removeAttribute(*reader, layout->attribute);
  }
  return true;
}

// Gemm<transB = 1, alpha = a>(x, w) -> Gemm(x, w')
//
// Only where every reader of w wants the same, so that w is released.
bool packOperand(Node& node, Rewriter& rewriter) {
  return std::ranges::any_of(preferredLayouts(), [&](const PreferredLayout& preferred) {
    return storeAsPreferred(preferred, node, rewriter);
  });
}

std::vector<Op> operatorsWithPreferences() {
  std::vector<Op> ops;
  for (const PreferredLayout& preferred : preferredLayouts()) {
    if (std::ranges::count(ops, preferred.op) == 0) ops.push_back(preferred.op);
  }
  return ops;
}

}  // namespace

void addPrepackRules(RuleSet& rules) {
  const auto folder = std::make_shared<fold::ConstantFolder>(fold::ConstantFolder::Scope::Weights);
  /// Where several nodes together release the weight, as slices for Q, K and V do. Readers that
  /// want the same layout share one copy, even across subgraphs.
  rules.add(
      {.name = "pack-for-all-readers",
       .summary = "Lay out a shared weight for all its readers at once",
       .roots = opsWhere(rearrangesWeight),
       .apply = [folder](Node& node,
                         Rewriter& rewriter) { return packForAllReaders(node, rewriter, *folder); },
       .minOpset = 1});
  /// Transpose, Slice, Split, Concat and reshapes, on the weights of MatMul, Conv, ConvTranspose,
  /// MatMulInteger and the QLinear operators, and the gate reordering in front of LSTM, GRU and
  /// RNN.
  rules.add(
      {.name = "pack-weight",
       .summary = "Transpose, slice and concatenate a weight offline",
       .roots = {},
       .apply = [folder](Node& node, Rewriter& rewriter) { return folder->fold(node, rewriter); },
       .minOpset = 1});
  /// Also QuantizeLinear. Scales per axis or per block follow a Transpose; slices and reshapes need
  /// a single scale. A dequantized weight stays as it is in front of a MatMul with float
  /// activations, which ONNX Runtime would otherwise round to 8 bits.
  rules.add({.name = "pack-behind-conversion",
             .summary = "Lay out a weight behind DequantizeLinear or Cast, in its stored type",
             .roots = opsWhere(rearrangesOneWeight),
             .apply = packBehindConversion});
  // Late, so that fusions see the weight first and it is rewritten once.
  /// Factors enter only float and double, and only if no element overflows or underflows.
  rules.add({.name = "pack-operand",
             .summary = "Apply Gemm's transposition, alpha and beta to its constant operands",
             .roots = operatorsWithPreferences(),
             .apply = packOperand,
             .late = true});
}

}  // namespace onnxopt::prepack
