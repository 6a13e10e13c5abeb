#include "passes/fuse/normalization_order.h"

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

// TensorFlow and Flax compute a gain, scale / Sqrt(variance + epsilon), before they touch the data.

namespace onnxopt::fuse {
namespace {

/// Sqrt(variance + epsilon), and a constant over it.
struct Gain {
  Value* root;
  /// Null for 1.
  Value* scale;
};

/// Such a root is neither 0 nor so small that a quotient by it overflows.
bool isRootWithEpsilon(const Value* value) {
  constexpr double kLeastEpsilon = 0x1p-60;
  const Node* root = value->producerIf(Op::Sqrt);
  const auto sum =
      root != nullptr ? scalarOperationOf(root->input(0)->producer(), Op::Add) : std::nullopt;
  return sum && sum->number >= kLeastEpsilon && value->dtype() == DType::Float;
}

std::optional<Gain> quotientOf(const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (node->is(Op::Reciprocal) && isRootWithEpsilon(node->input(0))) {
    return Gain{node->input(0), nullptr};
  }
  if (!node->is(Op::Div) || !node->input(0)->isConstant() || !isRootWithEpsilon(node->input(1))) {
    return std::nullopt;
  }
  const bool isOne =
      scalarOf(node->input(0)) == 1 && node->input(0)->rank() <= node->input(1)->rank();
  return Gain{node->input(1), isOne ? nullptr : node->input(0)};
}

std::optional<Gain> gainOf(const Value* value) {
  const Node* mul = value->producerIf(Op::Mul);
  if (mul == nullptr) return quotientOf(value->producer());
  const size_t side = mul->input(0)->isConstant() ? 0 : 1;
  const auto gain = quotientOf(soleProducer(mul->input(1 - side)));
  if (!gain || gain->scale != nullptr || !mul->input(side)->isConstant()) return std::nullopt;
  return Gain{gain->root, mul->input(side)};
}

bool isMean(const Value* value, const Value* x) {
  const Node* mean = value->producer();
  return mean != nullptr && (mean->is(Op::ReduceMean) || mean->is(Op::GlobalAveragePool)) &&
         mean->input(0) == x;
}

/// bias - mean * gain, where the bias may be absent.
struct Offset {
  const Node* product;
  Value* bias;
  /// Whether the product is of the negated mean.
  bool isNegated;
};

std::optional<Offset> offsetOf(const Node& root, size_t side) {
  const Node* node = soleProducer(root.input(side));
  if (node == nullptr) return std::nullopt;
  if (node->is(Op::Mul)) return Offset{node, nullptr, root.is(Op::Add)};
  const Node* product = node->is(Op::Sub) ? soleProducer(node->input(1), Op::Mul) : nullptr;
  if (product == nullptr || !root.is(Op::Add)) return std::nullopt;
  return Offset{product, node->input(0), false};
}

// x * gain + (bias - mean * gain) -> (x - mean) * gain + bias
//
// Only rounding differs, and for the better. An infinite x makes the mean and the result NaN alike.
bool centerBeforeScaling(Node& root, Rewriter& rewriter) {
  const auto found = lateCenteringOf(root);
  if (!found || !rewriter.has(Op::Sub)) return false;
  Value* centered = rewriter.create(Op::Sub, {found->x, found->mean});
  const Node& scaling = *found->scaling;
  Value* y = rewriter.createLike(scaling, {centered, otherOperand(scaling, found->x)}).output();
  if (found->bias != nullptr) y = rewriter.createLike(root, {y, found->bias}).output();
  rewriter.replaceNode(root, {y});
  return true;
}

// x * (scale / Sqrt(v + epsilon)) -> (x * (1 / Sqrt(v + epsilon))) * scale
//
// The reciprocal stays where there is one, as divide-by-root knows when to keep it.
bool scaleAfterNormalizing(Node& mul, Rewriter& rewriter) {
  for (const size_t side : {1, 0}) {
    const Node* producer = soleProducer(mul.input(side));
    const auto gain = producer != nullptr ? gainOf(mul.input(side)) : std::nullopt;
    Value* x = mul.input(1 - side);
    if (!gain || gain->scale == nullptr || x->isConstant() || scalarOf(gain->scale)) continue;
    if (risksFault("norm-of-large-mean", mul)) return false;
    Value* unit =
        producer->is(Op::Div)
            ? rewriter.createLike(*producer, {x, gain->root}).output()
            : rewriter.createLike(*producer, {x, otherOperand(*producer, gain->scale)}).output();
    rewriter.replaceNode(mul, {rewriter.createLike(mul, {unit, gain->scale}).output()});
    return true;
  }
  return false;
}

}  // namespace

std::optional<LateCentering> lateCenteringOf(const Node& root) {
  for (size_t side = root.is(Op::Sub) ? 1 : 0; side < 2; ++side) {
    const Node* scaled = soleProducer(root.input(1 - side), Op::Mul);
    const auto offset = scaled != nullptr ? offsetOf(root, side) : std::nullopt;
    if (!offset) continue;
    Value* factor = scaled->input(gainOf(scaled->input(0)) ? 0 : 1);
    Value* x = otherOperand(*scaled, factor);
    Value* mean = otherOperand(*offset->product, factor);
    const auto gain = gainOf(factor);
    if (!gain || otherOperand(*offset->product, mean) != factor) continue;
    if (offset->isNegated) {
      const Node* negation = mean->producerIf(Op::Neg);
      if (negation == nullptr) continue;
      mean = negation->input(0);
    }
    if (isMean(mean, x))
      return LateCentering{x, mean, gain->root, gain->scale, offset->bias, scaled};
  }
  return std::nullopt;
}

void addNormalizationOrderRules(RuleSet& rules) {
  /// `x * gain + (bias - mean * gain)` becomes `(x - mean) * gain + bias`. The mean is that of `x`,
  /// and the gain is a constant over a root with an epsilon.
  rules.add({.name = "center-before-scaling",
             .summary = "Subtract the mean from the data instead of from the bias",
             .roots = {Op::Add, Op::Sub},
             .apply = centerBeforeScaling});
  /// `x * (scale / root)` becomes `(x / root) * scale`, for the root of a variance with an epsilon.
  /// With `center-before-scaling`, this brings Keras and Flax exports to the usual formula.
  rules.add({.name = "scale-after-normalizing",
             .summary = "Multiply by the scale of a normalization last",
             .roots = {Op::Mul},
             .apply = scaleAfterNormalizing});
}

}  // namespace onnxopt::fuse
