#include "passes/fuse/normalizations.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/clamps.h"
#include "passes/fuse/normalization_order.h"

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

/// The axes of which `node` takes the mean and which it keeps.
std::optional<Ints> averagedAxesOf(const Node* node) {
  if (node == nullptr || !node->is(Op::GlobalAveragePool)) return keptAxesOf(node, Op::ReduceMean);
  const Ints all = identityOf(node->input(0)->rank().value_or(0));
  return all.size() > 2 ? std::optional(Ints(all.begin() + 2, all.end())) : std::nullopt;
}

bool isMeanOf(const Value* value, const Value* x, const Ints& axes) {
  return averagedAxesOf(value->producer()) == axes && value->producer()->input(0) == x;
}

/// The root that `value` is the reciprocal of, if nothing else reads either.
const Node* invertedRootOf(const Value* value) {
  const Node* reciprocal = soleProducer(value, Op::Reciprocal);
  return reciprocal != nullptr ? soleProducer(reciprocal->input(0), Op::Sqrt) : nullptr;
}

/// x / Sqrt(spread + epsilon), by Div or by Reciprocal, where nothing else reads the steps between.
struct Standardization {
  Value* x;
  const Node* spread;
  double epsilon;
};

/// For float only. The operators compute in float, which would lose the precision of double and
/// hide the overflows of float16.
std::optional<Standardization> standardizationOf(const Node& root) {
  if (root.output()->dtype() != DType::Float) return std::nullopt;
  const size_t side = root.is(Op::Mul) && invertedRootOf(root.input(0)) != nullptr ? 0 : 1;
  const Node* sqrt =
      root.is(Op::Div) ? soleProducer(root.input(1), Op::Sqrt) : invertedRootOf(root.input(side));
  const auto sum =
      sqrt != nullptr ? scalarOperationOf(soleProducer(sqrt->input(0)), Op::Add) : std::nullopt;
  const Node* spread = sum && sum->number >= 0 ? soleProducer(sum->x) : nullptr;
  if (spread == nullptr) return std::nullopt;
  return Standardization{root.input(1 - side), spread, sum->number};
}

/// What a normalization operator needs to know.
struct Normalization {
  Value* x;
  Ints axes;
  double epsilon;
  /// x - ReduceMean(x), if the formula takes its variance from that. Or null.
  Value* centered = nullptr;
};

/// The dimensions of `x` along `axes`, if they are constant and not 0.
std::optional<Ints> extentAlong(const Value* x, const Ints& axes) {
  Ints extent;
  for (const int64_t axis : axes) {
    extent.push_back(dimensionOf(x, axis).constant().value_or(0));
    if (extent.back() <= 0) return std::nullopt;
  }
  return extent;
}

/// The `reduction` that `node` divides by the number of its terms, if nothing else reads it.
const Node* sumAveragedBy(const Node* node, Op reduction) {
  if (node == nullptr || !(node->is(Op::Div) || node->is(Op::Mul))) return nullptr;
  const auto scaled = scalarOperationOf(node, node->op());
  const Node* sum = scaled ? soleProducer(scaled->x, reduction) : nullptr;
  const auto axes = sum != nullptr ? axesOf(*sum) : std::nullopt;
  const auto extent = axes ? extentAlong(sum->input(0), *axes) : std::nullopt;
  const auto count = extent ? elementCountOf(*extent) : std::nullopt;
  if (!count) return nullptr;
  const auto terms = static_cast<double>(*count);
  const bool averages = node->is(Op::Div) ? scaled->number == terms
                                          : isRoundingOf(scaled->number, 1 / terms, DType::Float) &&
                                                !feedsDiscontinuity(node->output());
  return averages ? sum : nullptr;
}

/// The mean of the squares of a value, in nodes that nothing else reads.
struct MeanSquare {
  Ints axes;
  /// How many uses of the value it takes.
  size_t uses;
};

std::optional<MeanSquare> meanSquareOf(const Node* mean, const Value* x) {
  const Node* sum = sumAveragedBy(mean, Op::ReduceSumSquare);
  if (auto axes = keptAxesOf(sum, Op::ReduceSumSquare); axes && sum->input(0) == x)
    return MeanSquare{std::move(*axes), 1};
  auto axes = averagedAxesOf(mean);
  const Node* square = axes ? soleProducer(mean->input(0)) : nullptr;
  if (squaredBy(square) != x) return std::nullopt;
  return MeanSquare{std::move(*axes), square->is(Op::Mul) ? 2U : 1U};
}

/// x / Sqrt(ReduceMean(x^2) + epsilon)
std::optional<Normalization> rmsNormalizationOf(const Node& root) {
  const auto found = standardizationOf(root);
  const auto meanSquare = found ? meanSquareOf(found->spread, found->x) : std::nullopt;
  if (!meanSquare) return std::nullopt;
  return Normalization{found->x, meanSquare->axes, found->epsilon};
}

/// Whether `node` is ReduceMean(x^2) - ReduceMean(x)^2, perhaps clamped at 0 against rounding.
bool isVarianceByMoments(const Node* node, const Value* x, const Ints& axes) {
  if (const auto clamp = clampOf(*node); clamp && clamp->low == 0 && std::isinf(clamp->high)) {
    node = soleProducer(clamp->x);
  }
  if (node == nullptr || !node->is(Op::Sub)) return false;
  const auto secondMoment = meanSquareOf(soleProducer(node->input(0)), x);
  const Value* mean = squaredBy(soleProducer(node->input(1)));
  return secondMoment && secondMoment->axes == axes && mean != nullptr && isMeanOf(mean, x, axes);
}

/// (x - ReduceMean(x)) / Sqrt(variance + epsilon)
std::optional<Normalization> centeredNormalizationOf(const Node& root) {
  const auto found = standardizationOf(root);
  const Node* centering = found ? found->x->producerIf(Op::Sub) : nullptr;
  const auto axes =
      centering != nullptr ? averagedAxesOf(centering->input(1)->producer()) : std::nullopt;
  if (!axes || !isMeanOf(centering->input(1), centering->input(0), *axes)) return std::nullopt;
  const auto variance = meanSquareOf(found->spread, found->x);
  // The moments may be those of the centered data, which has the same variance.
  const bool matches =
      variance ? variance->axes == axes && found->x->useCount() == variance->uses + 1
               : isVarianceByMoments(found->spread,
                                     found->x->hasOneUse() ? centering->input(0) : found->x, *axes);
  if (!matches) return std::nullopt;
  const bool usesRawMoments = !variance && found->x->hasOneUse();
  return Normalization{centering->input(0), *axes, found->epsilon,
                       usesRawMoments ? nullptr : found->x};
}

/// A constant of float that is filled with `number`. Null if it is too large.
Value* createFilled(const Ints& dims, double number, Rewriter& rewriter) {
  const auto bytes = byteSizeOf(DType::Float, dims);
  if (!bytes || !rewriter.affords(*bytes, {})) return nullptr;
  return rewriter.constant(expanded(Tensor::scalar(DType::Float, number), dims));
}

/// Replaces `div`, which normalizes `x`, with the operator, along with a Mul that follows it.
bool replaceNormalization(Node& div, const Normalization& pattern, Op normalization,
                          Rewriter& rewriter) {
  Value* x = pattern.centered != nullptr ? pattern.centered : pattern.x;
  const auto extent = extentAlong(x, pattern.axes);
  if (!extent || !rewriter.has(normalization)) return false;
  const auto rank = static_cast<int64_t>(*x->rank());
  const int64_t first = rank - std::ssize(pattern.axes);
  // The operators normalize the last axes. Any other is moved there and back.
  const bool trailing = pattern.axes[0] == first;
  if (!trailing && (pattern.axes.size() > 1 || !rewriter.has(Op::Transpose))) return false;

  Node* last = trailing ? soleReader(div.output(), Op::Mul) : nullptr;
  Value* scale = last != nullptr ? otherOperand(*last, div.output()) : nullptr;
  if (staticShapeOf(scale) != extent) {
    scale = createFilled(*extent, 1, rewriter);
    if (scale == nullptr) return false;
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

/// The `axis` of a normalization of `x` along `axes`, if those are the last.
std::optional<int64_t> trailingAxisOf(const Value* x, const Ints& axes) {
  const int64_t axis = -std::ssize(axes);
  return axes.front() == std::ssize(*x->shape()) + axis ? std::optional(axis) : std::nullopt;
}

/// TensorFlow's formula, which scales the data and its mean before it subtracts them.
bool fuseLateCenteredLayerNorm(Node& root, Rewriter& rewriter) {
  const auto found = lateCenteringOf(root);
  const auto axes = found ? averagedAxesOf(found->mean->producer()) : std::nullopt;
  if (!axes || !rewriter.has(Op::LayerNormalization)) return false;
  const auto sum = scalarOperationOf(found->deviation->producer()->input(0)->producer(), Op::Add);
  const Node* variance = soleProducer(sum->x);
  Value* centered =
      averagedAxesOf(variance) == axes ? squaredBy(soleProducer(variance->input(0))) : nullptr;
  const Node* centering = centered != nullptr ? centered->producerIf(Op::Sub) : nullptr;
  const auto axis = trailingAxisOf(found->x, *axes);
  const auto extent = extentAlong(found->x, *axes);
  if (centering == nullptr || centering->input(0) != found->x ||
      !isMeanOf(centering->input(1), found->x, *axes) || !axis || !extent) {
    return false;
  }
  Value* scale = found->scale != nullptr ? found->scale : createFilled(*extent, 1, rewriter);
  if (staticShapeOf(scale) != extent) return false;
  Value* y = rewriter.create(Op::LayerNormalization, {centered, scale},
                             {{"axis", *axis}, {"epsilon", static_cast<float>(sum->number)}});
  if (found->bias != nullptr) y = rewriter.createLike(root, {y, found->bias}).output();
  rewriter.replaceNode(root, {y});
  return true;
}

// d / Sqrt(ReduceMean(d^2) + epsilon) * scale, for d = x - ReduceMean(x) -> LayerNormalization(d)
//
// The operator would subtract the mean of x itself, but some kernels then lose the variance: see
// norm-of-large-mean among the faults of consumers.
bool fuseLayerNorm(Node& root, Rewriter& rewriter) {
  if (root.is(Op::Add) || root.is(Op::Sub)) return fuseLateCenteredLayerNorm(root, rewriter);
  const auto pattern = centeredNormalizationOf(root);
  return pattern && replaceNormalization(root, *pattern, Op::LayerNormalization, rewriter);
}

// LayerNormalization(x - ReduceMean(x)) -> LayerNormalization(x), by definition.
bool dropNormalizationCentering(Node& norm, Rewriter& rewriter) {
  const Node* centering = norm.input(0)->producerIf(Op::Sub);
  const auto axes =
      centering != nullptr ? averagedAxesOf(centering->input(1)->producer()) : std::nullopt;
  if (!axes || norm.outputCount() != 1) return false;
  Value* x = centering->input(0);
  if (!isMeanOf(centering->input(1), x, *axes) || !trailingAxisOf(x, *axes) ||
      axisOf(norm) != axes->front()) {
    return false;
  }
  rewriter.setInput(norm, 0, x);
  return true;
}

// The same over all axes after the channels is the definition of InstanceNormalization.
//
// A last axis of constant size is more likely a layer's features, which runtimes fuse themselves.
bool fuseInstanceNorm(Node& div, Rewriter& rewriter) {
  const auto pattern = centeredNormalizationOf(div);
  if (!pattern || !rewriter.has(Op::InstanceNormalization)) return false;
  Value* x = pattern->x;
  const int64_t channels = dimensionOf(x, 1).constant().value_or(0);
  if (channels <= 0 || pattern->axes[0] != 2 || pattern->axes.size() + 2 != x->rank() ||
      (x->rank() == 3 && dimensionOf(x, 2).isConstant())) {
    return false;
  }
  Value* scale = createFilled({channels}, 1, rewriter);
  if (scale == nullptr) return false;
  Value* bias = createFilled({channels}, 0, rewriter);
  rewriter.replaceNode(div, {rewriter.create(Op::InstanceNormalization, {x, scale, bias},
                                             {{"epsilon", static_cast<float>(pattern->epsilon)}})});
  return true;
}

// x / Sqrt(ReduceMean(x^2) + epsilon) * scale is the definition of RMSNormalization.
bool fuseRmsNorm(Node& div, Rewriter& rewriter) {
  const auto pattern = rmsNormalizationOf(div);
  return pattern && replaceNormalization(div, *pattern, Op::RMSNormalization, rewriter);
}

// Cast(RMSNormalization(Cast(x: float16), ones)) -> RMSNormalization(x, ones)
//
// With its default stash_type the operator computes in float, and rounds once, as the Casts did.
bool absorbNormalizationCasts(Node& narrowing, Rewriter& rewriter) {
  const Node* norm = soleProducer(narrowing.input(0));
  if (norm == nullptr || !(norm->is(Op::RMSNormalization) || norm->is(Op::LayerNormalization)) ||
      norm->outputCount() != 1 || norm->input(2) != nullptr ||
      norm->intAttribute("stash_type", 1) != 1 || norm->input(0)->dtype() != DType::Float) {
    return false;
  }
  const Node* widening = norm->input(0)->producerIf(Op::Cast);
  if (widening == nullptr || widening->input(0)->dtype() != DType::Float16 ||
      narrowing.output()->dtype() != DType::Float16 || uniformValueOf(norm->input(1)) != 1) {
    return false;
  }
  Value* ones = rewriter.constant(
      expanded(Tensor::scalar(DType::Float16, 1), norm->input(1)->constant()->dims()));
  rewriter.replaceNode(narrowing,
                       {rewriter.createLike(*norm, {widening->input(0), ones}).output()});
  return true;
}

// LayerNormalization(x, scale) + bias -> LayerNormalization(x, scale, bias)
//
// Unlike folding, it needs neither a constant nor its data.
bool fuseLayerNormBias(Node& add, Rewriter& rewriter) {
  for (size_t side = 0; side < 2; ++side) {
    const Node* norm = soleProducer(add.input(side), Op::LayerNormalization);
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
  const Node* exp = div.input(0)->producerIf(Op::Exp);
  const Node* sum = exp != nullptr ? soleProducer(div.input(1)) : nullptr;
  const auto axes = keptAxesOf(sum, Op::ReduceSum);
  if (!axes || axes->size() != 1 || sum->input(0) != exp->output() ||
      exp->output()->useCount() != 2 || div.output()->dtype() != DType::Float ||
      !rewriter.has(Op::Softmax)) {
    return false;
  }
  const Node* shift = soleProducer(exp->input(0), Op::Sub);
  const Node* max = shift != nullptr ? shift->input(1)->producer() : nullptr;
  if (keptAxesOf(max, Op::ReduceMax) != axes || max->input(0) != shift->input(0)) return false;
  Value* x = shift->input(0);
  // Before opset 13, Softmax spans all axes from its own to the last.
  if (rewriter.opset() < 13 && axes->front() != std::ssize(*x->shape()) - 1) return false;
  rewriter.replaceNode(div, {rewriter.create(Op::Softmax, {x}, {{"axis", axes->front()}})});
  return true;
}

/// Replaces `root` with `reduction` of `x` over the axes of `original`.
bool replaceReduction(Node& root, const Node& original, Op reduction, Value* x,
                      Rewriter& rewriter) {
  const auto axes = axesOf(original);
  if (!axes || axes->empty() || root.output()->dtype() != DType::Float || !rewriter.has(reduction))
    return false;
  const bool keepDims = original.intAttribute("keepdims", 1) != 0;
  rewriter.replaceNode(root, {rewriter.reduce(reduction, x, *axes, keepDims)});
  return true;
}

// ReduceSum(x^2) -> ReduceSumSquare(x) and ReduceSum(Abs(x)) -> ReduceL1(x), by definition.
bool fuseSumOfPowers(Node& sum, Rewriter& rewriter) {
  const Node* term = soleProducer(sum.input(0));
  if (Value* x = squaredBy(term)) {
    const Node* abs = x->producerIf(Op::Abs);
    return replaceReduction(sum, sum, Op::ReduceSumSquare, abs != nullptr ? abs->input(0) : x,
                            rewriter);
  }
  return term != nullptr && term->is(Op::Abs) &&
         replaceReduction(sum, sum, Op::ReduceL1, term->input(0), rewriter);
}

// Sqrt(ReduceSumSquare(x)) -> ReduceL2(x), by definition. Pow by 0.5 differs from Sqrt only at
// -inf, which no sum of squares is.
bool fuseEuclideanNorm(Node& root, Rewriter& rewriter) {
  const Node* sum = soleProducer(root.input(0), Op::ReduceSumSquare);
  if (sum == nullptr) return false;
  const auto power = scalarOperationOf(&root, Op::Pow);
  return (root.is(Op::Sqrt) || (power && power->number == 0.5)) &&
         replaceReduction(root, *sum, Op::ReduceL2, sum->input(0), rewriter);
}

// ReduceSum(x) / n -> ReduceMean(x), where n is the number of terms.
bool fuseMean(Node& root, Rewriter& rewriter) {
  const Node* sum = sumAveragedBy(&root, Op::ReduceSum);
  return sum != nullptr && !risksFault("norm-of-large-mean", root) &&
         replaceReduction(root, *sum, Op::ReduceMean, sum->input(0), rewriter);
}

}  // namespace

void addNormalizationRules(RuleSet& rules) {
  /// Opset 17. The last axes, or any one axis between two Transposes, of constant size. The
  /// variance may come from moments or from ReduceSumSquare.
  rules.add({.name = "fuse-layer-norm",
             .summary = "Recognize LayerNormalization",
             .roots = {Op::Div, Op::Mul, Op::Add, Op::Sub},
             .apply = fuseLayerNorm,
             .minOpset = firstOpset(Op::LayerNormalization)});
  /// It saves two nodes. Off because a large mean then spoils the result in ONNX Runtime 1.26.
  rules.add({.name = "drop-norm-centering",
             .summary = "Leave it to LayerNormalization to subtract the mean",
             .roots = {Op::LayerNormalization},
             .apply = dropNormalizationCentering,
             .byDefault = false});
  /// All axes after a constant number of channels. With one such axis, its size is dynamic.
  rules.add({.name = "fuse-instance-norm",
             .summary = "Recognize InstanceNormalization",
             .roots = {Op::Div, Op::Mul},
             .apply = fuseInstanceNorm});
  /// Any type. The bias has the scale's shape.
  rules.add({.name = "fuse-layer-norm-bias",
             .summary = "Make an Add the bias of the LayerNormalization before it",
             .roots = {Op::Add},
             .apply = fuseLayerNormBias});
  /// Opset 23, and as for `fuse-layer-norm`.
  rules.add({.name = "fuse-rms-norm",
             .summary = "Recognize RMSNormalization",
             .roots = {Op::Div, Op::Mul},
             .apply = fuseRmsNorm,
             .minOpset = firstOpset(Op::RMSNormalization)});
  /// A layer or RMS normalization. Its scale is all ones, and it has no bias.
  rules.add({.name = "absorb-norm-casts",
             .summary = "Let a normalization widen float16 itself",
             .roots = {Op::Cast},
             .apply = absorbNormalizationCasts});
  /// ReduceSum over its constant number of terms.
  rules.add({.name = "fuse-mean",
             .summary = "Recognize ReduceMean",
             .roots = {Op::Div, Op::Mul},
             .apply = fuseMean});
  /// `e / ReduceSum(e)`, where `e` is `Exp(x - ReduceMax(x))`. Before opset 13, the last axis.
  rules.add({.name = "fuse-softmax",
             .summary = "Recognize Softmax",
             .roots = {Op::Div},
             .apply = fuseSoftmax});
  /// At least one axis. Off because it is slower along the last axis.
  rules.add({.name = "fuse-sum-of-powers",
             .summary = "Recognize ReduceSumSquare and ReduceL1",
             .roots = {Op::ReduceSum},
             .apply = fuseSumOfPowers,
             .byDefault = false});
  /// Sqrt, or Pow by 0.5, of ReduceSumSquare.
  rules.add({.name = "fuse-euclidean-norm",
             .summary = "Recognize ReduceL2",
             .roots = {Op::Sqrt, Op::Pow},
             .apply = fuseEuclideanNorm});
}

}  // namespace onnxopt::fuse
