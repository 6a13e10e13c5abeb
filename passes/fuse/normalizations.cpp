#include "passes/fuse/normalizations.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fuse {
namespace {

/// The axes that `node` reduces and keeps, if it is a `reduction` of at least one.
std::optional<Ints> keptAxesOf(const Node* node, Op reduction) {
  if (node == nullptr || !node->is(reduction) || node->intAttribute("keepdims", 1) == 0) {
    return std::nullopt;
  }
  auto axes = axesOf(*node);
  return axes && !axes->empty() ? axes : std::nullopt;
}

/// x / Sqrt(ReduceMean(x^2) + epsilon), where nothing else reads the steps between.
struct RootMeanSquare {
  Value* x;
  Ints axes;
  double epsilon;
  /// How often the pattern reads `x`.
  size_t reads;
};

/// For float only. The operators compute in float, which would lose the precision of double and
/// hide the overflows of float16.
std::optional<RootMeanSquare> rootMeanSquareOf(const Node& div) {
  const Node* sqrt = soleProducer(div.input(1), op::Sqrt);
  if (sqrt == nullptr || div.output()->dtype() != DType::Float) return std::nullopt;
  const auto sum = scalarOperationOf(soleProducer(sqrt->input(0)), op::Add);
  const Node* mean = sum ? soleProducer(sum->x) : nullptr;
  auto axes = keptAxesOf(mean, op::ReduceMean);
  const Node* square = axes ? soleProducer(mean->input(0)) : nullptr;
  if (squaredBy(square) != div.input(0) || !(sum->number >= 0)) return std::nullopt;
  return RootMeanSquare{div.input(0), std::move(*axes), sum->number, square->is(op::Mul) ? 3U : 2U};
}

/// The dimensions of `x` along `axes`, if they are constant and not 0.
std::optional<Ints> extentAlong(const Value* x, const Ints& axes) {
  Ints extent;
  for (const int64_t axis : axes) {
    extent.push_back(dimensionOf(x, axis).constant().value_or(0));
    if (extent.back() <= 0) return std::nullopt;
  }
  return extent;
}

/// Replaces `div`, which normalizes `x`, with the operator, along with a Mul that follows it.
bool replaceNormalization(Node& div, Value* x, const RootMeanSquare& pattern, Op normalization,
                          Rewriter& rewriter) {
  const auto extent = extentAlong(x, pattern.axes);
  if (!extent) return false;
  const auto rank = static_cast<int64_t>(*x->rank());
  const int64_t first = rank - std::ssize(pattern.axes);
  // The operators normalize the last axes. Any other is moved there and back.
  const bool trailing = pattern.axes[0] == first;
  if (!trailing && pattern.axes.size() > 1) return false;

  Node* last = trailing ? soleReader(div.output(), op::Mul) : nullptr;
  Value* scale = last != nullptr ? otherOperand(*last, div.output()) : nullptr;
  if (staticShapeOf(scale) != extent) {
    const auto bytes = byteSizeOf(DType::Float, *extent);
    if (!bytes || !rewriter.affords(*bytes, {})) return false;
    const std::vector<double> ones(*bytes / sizeof(float), 1);
    scale = rewriter.constant(Tensor::fromDoubles(DType::Float, *extent, ones));
    last = &div;
  }
  rewriter.setInsertionPoint(last->graph(), last);
  Ints swap = identityOf(rank);
  Ints back = swap;
  if (!trailing) {
    std::rotate(swap.begin() + pattern.axes[0], swap.begin() + pattern.axes[0] + 1, swap.end());
    std::rotate(back.begin() + pattern.axes[0], back.end() - 1, back.end());
    x = rewriter.transpose(x, swap);
  }
  Value* result =
      rewriter.create(normalization, {x, scale},
                      {{"axis", first - rank}, {"epsilon", static_cast<float>(pattern.epsilon)}});
  rewriter.replaceNode(*last, {trailing ? result : rewriter.transpose(result, back)});
  return true;
}

// d / Sqrt(ReduceMean(d^2) + epsilon) * scale, for d = x - ReduceMean(x), is the definition of
// LayerNormalization.
bool fuseLayerNorm(Node& div, Rewriter& rewriter) {
  const auto pattern = rootMeanSquareOf(div);
  const Node* centering = pattern ? pattern->x->producerIf(op::Sub) : nullptr;
  if (centering == nullptr || pattern->x->useCount() != pattern->reads) return false;
  Value* x = centering->input(0);
  const Node* mean = centering->input(1)->producer();
  return keptAxesOf(mean, op::ReduceMean) == pattern->axes && mean->input(0) == x &&
         replaceNormalization(div, x, *pattern, op::LayerNormalization, rewriter);
}

// x / Sqrt(ReduceMean(x^2) + epsilon) * scale is the definition of RMSNormalization.
bool fuseRmsNorm(Node& div, Rewriter& rewriter) {
  const auto pattern = rootMeanSquareOf(div);
  return pattern && replaceNormalization(div, pattern->x, *pattern, op::RMSNormalization, rewriter);
}

// LayerNormalization(x, scale) + bias -> LayerNormalization(x, scale, bias)
//
// Unlike folding, it needs neither a constant nor its data.
bool fuseLayerNormBias(Node& add, Rewriter& rewriter) {
  for (size_t side = 0; side < 2; ++side) {
    const Node* norm = soleProducer(add.input(side), op::LayerNormalization);
    Value* bias = add.input(1 - side);
    if (norm == nullptr || norm->outputCount() != 1 || norm->input(2) != nullptr ||
        !sameShape(bias, norm->input(1)) || !sameShape(add.output(), norm->output())) {
      continue;
    }
    const Node& biased = rewriter.createLike(*norm, {norm->input(0), norm->input(1), bias});
    rewriter.replaceNode(add, {biased.output()});
    return true;
  }
  return false;
}

// e / ReduceSum(e), for e = Exp(x - ReduceMax(x)) -> Softmax(x)
//
// Without the maximum, Exp would overflow where Softmax does not.
bool fuseSoftmax(Node& div, Rewriter& rewriter) {
  const Node* exp = div.input(0)->producerIf(op::Exp);
  const Node* sum = exp != nullptr ? soleProducer(div.input(1)) : nullptr;
  const auto axes = keptAxesOf(sum, op::ReduceSum);
  if (!axes || axes->size() != 1 || sum->input(0) != exp->output() ||
      exp->output()->useCount() != 2 || div.output()->dtype() != DType::Float) {
    return false;
  }
  const Node* shift = soleProducer(exp->input(0), op::Sub);
  const Node* max = shift != nullptr ? shift->input(1)->producer() : nullptr;
  if (keptAxesOf(max, op::ReduceMax) != axes || max->input(0) != shift->input(0)) return false;
  Value* x = shift->input(0);
  // Before opset 13, Softmax spans all axes from its own to the last.
  if (rewriter.opset() < 13 && axes->front() != std::ssize(*x->shape()) - 1) return false;
  rewriter.replaceNode(div, {rewriter.create(op::Softmax, {x}, {{"axis", axes->front()}})});
  return true;
}

/// Replaces `root` with `reduction` of `x` over the axes of `original`.
bool replaceReduction(Node& root, const Node& original, Op reduction, Value* x,
                      Rewriter& rewriter) {
  const auto axes = axesOf(original);
  if (!axes || axes->empty() || root.output()->dtype() != DType::Float) return false;
  const bool keepDims = original.intAttribute("keepdims", 1) != 0;
  rewriter.replaceNode(root, {rewriter.reduce(reduction, x, *axes, keepDims)});
  return true;
}

// ReduceSum(x^2) -> ReduceSumSquare(x) and ReduceSum(Abs(x)) -> ReduceL1(x), by definition.
bool fuseSumOfPowers(Node& sum, Rewriter& rewriter) {
  const Node* term = soleProducer(sum.input(0));
  if (Value* x = squaredBy(term)) {
    const Node* abs = x->producerIf(op::Abs);
    return replaceReduction(sum, sum, op::ReduceSumSquare, abs != nullptr ? abs->input(0) : x,
                            rewriter);
  }
  return term != nullptr && term->is(op::Abs) &&
         replaceReduction(sum, sum, op::ReduceL1, term->input(0), rewriter);
}

// Sqrt(ReduceSumSquare(x)) -> ReduceL2(x), by definition. Pow by 0.5 differs from Sqrt only at
// -inf, which no sum of squares is.
bool fuseEuclideanNorm(Node& root, Rewriter& rewriter) {
  const Node* sum = soleProducer(root.input(0), op::ReduceSumSquare);
  if (sum == nullptr) return false;
  const auto power = scalarOperationOf(&root, op::Pow);
  return (root.is(op::Sqrt) || (power && power->number == 0.5)) &&
         replaceReduction(root, *sum, op::ReduceL2, sum->input(0), rewriter);
}

}  // namespace

void addNormalizationRules(RuleSet& rules) {
  rules.add({.name = "fuse-layer-norm",
             .summary = "Recognize LayerNormalization",
             .roots = {op::Div},
             .apply = fuseLayerNorm,
             .minOpset = firstOpset(op::LayerNormalization)});
  rules.add({.name = "fuse-layer-norm-bias",
             .summary = "Make an Add the bias of the LayerNormalization before it",
             .roots = {op::Add},
             .apply = fuseLayerNormBias});
  rules.add({.name = "fuse-rms-norm",
             .summary = "Recognize RMSNormalization",
             .roots = {op::Div},
             .apply = fuseRmsNorm,
             .minOpset = firstOpset(op::RMSNormalization)});
  rules.add({.name = "fuse-softmax",
             .summary = "Recognize Softmax",
             .roots = {op::Div},
             .apply = fuseSoftmax});
  rules.add({.name = "fuse-sum-of-powers",
             .summary = "Recognize ReduceSumSquare and ReduceL1",
             .roots = {op::ReduceSum},
             .apply = fuseSumOfPowers,
             .byDefault = false});
  rules.add({.name = "fuse-euclidean-norm",
             .summary = "Recognize ReduceL2",
             .roots = {op::Sqrt, op::Pow},
             .apply = fuseEuclideanNorm});
}

}  // namespace onnxopt::fuse
