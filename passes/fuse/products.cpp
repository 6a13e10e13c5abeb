#include "passes/fuse/products.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fuse {
namespace {

constexpr int kMostBatchedNodes = 16;

/// Whether `node` multiplies two matrices of a type for which runtimes have Gemm.
bool isMatrixProduct(const Node& node) {
  const DType dtype = node.output()->dtype();
  return (node.is(Op::MatMul) || node.is(Op::Gemm)) && node.input(0)->rank() == 2U &&
         node.input(1)->rank() == 2U && hasKernel(Op::Gemm, dtype, node.model().opset()) &&
         !isInQuantizedGroup(node);
}

/// A node of another operator that carries on the name and metadata of `original`.
Value* createAs(Op op, const Node& original, const Values& inputs, Attributes attributes,
                Rewriter& rewriter) {
  Node& node = rewriter.createNode(op, inputs, std::move(attributes));
  node.name = original.name;
  node.extras = original.extras;
  return node.output();
}

// MatMul(a, b) + c -> Gemm(a, b, c)
//
// Gemm broadcasts c to the product, but not the product to c.
bool fuseMatMulAdd(Node& add, Rewriter& rewriter) {
  if (add.inputCount() != 2 || !rewriter.has(Op::Gemm)) return false;
  for (size_t side = 0; side < 2; ++side) {
    const Node* product = soleProducer(add.input(side));
    Value* addend = add.input(1 - side);
    if (product == nullptr || !isMatrixProduct(*product) || product->input(2) != nullptr ||
        product->output()->rank() != 2U || !broadcastsInto(addend, *product->output()->shape()) ||
        isInQuantizedGroup(add)) {
      continue;
    }
    Attributes attributes = product->attributes();
    std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "beta"; });
    const Values inputs{product->input(0), product->input(1), addend};
    rewriter.replaceNode(add,
                         {createAs(Op::Gemm, *product, inputs, std::move(attributes), rewriter)});
    return true;
  }
  return false;
}

// Gemm(Transpose(a), b) -> Gemm<transA = 1>(a, b), and the same for b and for MatMul.
bool fuseTransposedOperand(Node& product, Rewriter& rewriter) {
  // Before opset 11, Gemm needs its third input.
  if (!isMatrixProduct(product) ||
      (product.is(Op::MatMul) && (rewriter.opset() < 11 || !rewriter.has(Op::Gemm))))
    return false;
  for (size_t side = 0; side < 2; ++side) {
    const Node* transpose = product.input(side)->producerIf(Op::Transpose);
    if (transpose == nullptr || permutationOf(*transpose) != Ints{1, 0} ||
        isDequantized(behindBarrier(transpose->input(0)))) {
      continue;
    }
    const char* flag = side == 0 ? "transA" : "transB";
    const auto flipped = static_cast<int64_t>(product.intAttribute(flag, 0) == 0);
    Values inputs = product.inputs();
    inputs[side] = transpose->input(0);
    Value* result = product.is(Op::Gemm)
                        ? rewriter.createLike(product, inputs, {{flag, flipped}}).output()
                        : createAs(Op::Gemm, product, inputs, {{flag, flipped}}, rewriter);
    rewriter.replaceNode(product, {result});
    return true;
  }
  return false;
}

/// How to get the elements of a reshaped value in another shape without a further node.
struct Regrouping {
  Value* source;
  Reshaping reshaping;

  Value* build(Rewriter& rewriter) const { return reshaping.apply(rewriter, source); }
};

std::optional<Regrouping> regroup(const Value* value, const Dims& shape, const Builder& builder) {
  const Node* node = value->producer();
  if (node == nullptr || !isReshaping(node->op()) || !node->input(0)->rank()) return std::nullopt;
  auto reshaping = planReshape(builder, *node->input(0)->shape(), shape);
  if (!reshaping || (reshaping->nodeCount() > 0 && !soleProducer(value))) return std::nullopt;
  return Regrouping{node->input(0), std::move(*reshaping)};
}

bool isPlainLinear(const Node& product) {
  const Value* bias = product.input(2);
  return isMatrixProduct(product) && product.intAttribute("transA", 0) == 0 &&
         product.intAttribute("transB", 0) == 0 && product.floatAttribute("alpha", 1) == 1 &&
         (bias == nullptr ||
          (product.floatAttribute("beta", 1) == 1 && bias->rank().value_or(2) < 2));
}

/// The shape that `reshaping` gives to the product of `rows`, or none.
///
/// A target that repeats the leading sizes of what `rows` were flattened from is taken at its word.
/// Where two of them are 0, Reshape would copy other sizes instead, for a result as empty.
Dims requestedShapeOf(const Node& reshaping, Value* rows) {
  const Dims& source = *sourceOfReshape(rows)->shape();
  const auto target = reshaping.is(Op::Reshape) ? contentsOf(reshaping.input(1)) : std::nullopt;
  const bool restores = target && !source.empty() && target->size() == source.size() &&
                        target->back().isPositive() &&
                        std::equal(source.begin(), source.end() - 1, target->begin());
  return restores ? *target : reshaping.output()->type.shape.value_or(Dims());
}

// Reshape(Gemm(Reshape(x), w, b)) -> MatMul(x, w) + b
//
// Each row is multiplied alone, so it does not matter how the rows are grouped.
bool unflattenLinear(Node& reshaping, Rewriter& rewriter) {
  const Node* product = soleProducer(reshaping.input(0));
  if (product == nullptr || !isPlainLinear(*product) || !rewriter.has(Op::MatMul)) return false;
  Dims shape = requestedShapeOf(reshaping, product->input(0));
  const Dim columns = dimensionOf(product->output(), 1);
  if (shape.size() < 3 || shape.back() != columns || !columns.isPositive()) return false;
  shape.back() = dimensionOf(product->input(0), 1);
  const auto rows =
      shape.back().isPositive() ? regroup(product->input(0), shape, rewriter) : std::nullopt;
  Value* bias = product->input(2);
  // With a Reshape and an Add left, the only gain is a target that need not be computed.
  const bool targetIsComputed = reshaping.input(1) != nullptr && !reshaping.input(1)->isConstant();
  if (!rows || (rows->reshaping.nodeCount() > 0 && bias != nullptr && !targetIsComputed))
    return false;

  Value* y =
      createAs(Op::MatMul, *product, {rows->build(rewriter), product->input(1)}, {}, rewriter);
  rewriter.replaceNode(reshaping, {bias != nullptr ? rewriter.create(Op::Add, {y, bias}) : y});
  return true;
}

/// Recomputes a stack of matrices, [batch * heads, rows, columns], with its first axis unflattened.
class Unflattening {
 public:
  Unflattening(std::span<const Dim> batch, Rewriter& rewriter)
      : rewriter_(rewriter), batch_(batch.begin(), batch.end()) {}

  /// Whether `value` comes from reshaped values by operators that treat each matrix alone.
  bool accepts(const Value* value) {
    if (--budget_ < 0 || value->rank() != 3U || dimensionOf(value, 0) != product(batch_)) {
      return false;
    }
    if (regroup(value, shapeFor(value), rewriter_)) return true;
    const Node* node = soleProducer(value);
    const auto demand = node != nullptr && canUnflatten(*node) ? demandOn(*node, 0) : std::nullopt;
    if (!demand || demand->empty()) return false;
    // Against several batch axes, a single matrix meets the consumer fault empty-batch.
    if (node->is(Op::MatMul) && demand->size() != 2) return false;
    hasProduct_ |= isProduct(node->op());
    return std::ranges::all_of(*demand, [&](const OperandAxis& stacked) {
      return stacked.axis == 0 && accepts(node->input(stacked.operand));
    });
  }

  bool hasProduct() const { return hasProduct_; }

  Value* build(const Value* value) const {
    if (const auto regrouping = regroup(value, shapeFor(value), rewriter_))
      return regrouping->build(rewriter_);
    const Node& node = *value->producer();
    Values inputs = node.inputs();
    const Demand demand = *demandOn(node, 0);
    for (const OperandAxis& stacked : demand) {
      inputs[stacked.operand] = build(inputs[stacked.operand]);
    }
    if (node.is(Op::MatMul)) return rewriter_.createLike(node, inputs).output();
    if (!node.is(Op::Transpose)) return rewriter_.rebuild(node, inputs, renaming()).output();
    Ints permutation = identityOf(batch_.size());
    const Ints old = *permutationOf(node);
    for (const int64_t axis : std::span(old).subspan(1))
      permutation.push_back(renaming().newAxes[axis]);
    return rewriter_.createLike(node, inputs, {{"perm", std::move(permutation)}}).output();
  }

 private:
  AxisRenaming renaming() const {
    return {{kNoAxis, std::ssize(batch_), std::ssize(batch_) + 1}, batch_.size() + 2};
  }

  bool canUnflatten(const Node& node) const {
    if (node.outputCount() != 1 || node.inputCount() > kMostBatchedNodes) return false;
    // MatMul takes any number of batch axes as it is.
    if (node.is(Op::MatMul)) return node.input(0)->rank() == 3U && node.input(1)->rank() == 3U;
    return node.is(Op::Transpose) ||
           (!node.is(Op::Gather) && flowOf(node.op()) != Flow::Quantization &&
            canRebuild(node, renaming()));
  }

  Dims shapeFor(const Value* value) const {
    Dims shape = batch_;
    shape.insert(shape.end(), value->shape()->begin() + 1, value->shape()->end());
    return shape;
  }

  Rewriter& rewriter_;
  Dims batch_;
  int budget_ = kMostBatchedNodes;
  bool hasProduct_ = false;
};

// Reshape(MatMul(Reshape(a), Reshape(b))) -> MatMul(a, b), also across Softmax and the like.
//
// Attention is often written for an operator that has one batch axis. MatMul takes any number.
bool unflattenBatch(Node& reshaping, Rewriter& rewriter) {
  const Value* stack = reshaping.input(0);
  const Value* result = reshaping.output();
  const size_t rank = result->rank().value_or(0);
  if (rank < 4 || stack->rank() != 3U || dimensionOf(stack, -1) != dimensionOf(result, -1) ||
      dimensionOf(stack, -2) != dimensionOf(result, -2)) {
    return false;
  }
  Unflattening unflattening(std::span(*result->shape()).first(rank - 2), rewriter);
  if (!unflattening.accepts(stack) || !unflattening.hasProduct()) return false;
  rewriter.replaceNode(reshaping, {unflattening.build(stack)});
  return true;
}

}  // namespace

void addProductRules(RuleSet& rules) {
  /// Also from Gemm, and with Sum. Rank 2, floating point, and the addend broadcasts into the
  /// result.
  rules.add({.name = "fuse-matmul-add",
             .summary = "Turn MatMul and Add of matrices into Gemm",
             .roots = {Op::Add, Op::Sum},
             .apply = fuseMatMulAdd});
  /// Rank 2. For MatMul, opset 11.
  rules.add({.name = "fuse-gemm-transpose",
             .summary = "Let Gemm transpose its own operands",
             .roots = {Op::Gemm, Op::MatMul},
             .apply = fuseTransposedOperand});
  /// Gemm neither scales nor transposes, and its bias is a vector. Where two leading axes are both
  /// empty, the result keeps their 0s, which Reshape would have replaced by other sizes.
  rules.add({.name = "unflatten-linear",
             .summary = "Turn a Gemm between two Reshapes into MatMul and Add",
             .roots = opsWhere(isReshaping),
             .apply = unflattenLinear});
  /// Only operators that treat each matrix alone lie between.
  rules.add({.name = "unflatten-batch",
             .summary = "Remove the Reshapes that give MatMul a single batch axis",
             .roots = opsWhere(isReshaping),
             .apply = unflattenBatch});
}

}  // namespace onnxopt::fuse
