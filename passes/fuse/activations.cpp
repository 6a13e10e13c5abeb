#include "passes/fuse/activations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/clamps.h"

namespace onnxopt::fuse {
namespace {

constexpr int kMostPolynomialDepth = 5;

/// Runtimes have the same types for all the activations here.
bool hasActivations(const Node& node) {
  return hasKernel(Op::Gelu, node.output()->dtype(), node.model().opset());
}

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiplied(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

/// `value` as a polynomial in `x`. Absent if terms could cancel.
std::optional<Cubic> cubicOf(const Value* value, const Value* x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = scalarOf(value)) {
    const bool plain = *number != 0 && value->constant()->rank() <= x->rank().value_or(0);
    return plain ? std::optional(Cubic{*number}) : std::nullopt;
  }
  const Node* node = depth < kMostPolynomialDepth ? soleProducer(value) : nullptr;
  if (const auto power = scalarOperationOf(node, Op::Pow)) {
    if (power->x != x || (power->number != 2 && power->number != 3)) return std::nullopt;
    return power->number == 2 ? Cubic{0, 0, 1} : Cubic{0, 0, 0, 1};
  }
  if (node != nullptr && node->is(Op::Neg)) {
    const auto negated = cubicOf(node->input(0), x, depth + 1);
    return negated ? multiplied(*negated, {-1}) : std::nullopt;
  }
  if (node == nullptr || !(node->is(Op::Add) || node->is(Op::Mul) || node->is(Op::Div))) {
    return std::nullopt;
  }
  auto a = cubicOf(node->input(0), x, depth + 1);
  const auto b = a ? cubicOf(node->input(1), x, depth + 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (node->is(Op::Mul)) return multiplied(*a, *b);
  if (node->is(Op::Div)) {
    return node->input(1)->isConstant() ? multiplied(*a, {1 / (*b)[0]}) : std::nullopt;
  }
  if (!std::ranges::equal(*a, *b, [](double p, double q) { return p * q >= 0; }))
    return std::nullopt;
  std::ranges::transform(*a, *b, a->begin(), std::plus());
  return a;
}

bool isPolynomial(const Value* value, const Value* x, const Cubic& expected) {
  const auto cubic = cubicOf(value, x);
  return cubic && std::ranges::equal(*cubic, expected, [&](double found, double exact) {
           return isRoundingOf(found, exact, x->dtype());
         });
}

/// coefficient * x * gate, where `gate` is read by nothing else.
struct Gated {
  Value* x;
  Node* gate;
  double coefficient;
};

std::optional<Gated> gatedBy(const Node& root, Op gateOp) {
  if (!hasActivations(root)) return std::nullopt;
  const Product product = productOf(root);
  if (product.factors.size() != 2) return std::nullopt;
  for (size_t side = 0; side < 2; ++side) {
    if (Node* gate = soleProducer(product.factors[side], gateOp)) {
      return Gated{product.factors[1 - side], gate, product.coefficient};
    }
  }
  return std::nullopt;
}

/// 0.5 * x * (1 + Erf(x / sqrt(2))) or its approximation by Tanh, in any order.
std::optional<Gated> geluOf(const Node& root) {
  const auto gelu = gatedBy(root, Op::Add);
  if (!gelu || gelu->coefficient != 0.5) return std::nullopt;
  const auto sum = scalarOperationOf(gelu->gate, Op::Add);
  const Node* curve = sum && sum->number == 1 ? soleProducer(sum->x) : nullptr;
  if (curve == nullptr) return std::nullopt;
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const bool matches = curve->is(Op::Erf)
                           ? isPolynomial(curve->input(0), gelu->x, {0, 1 / std::numbers::sqrt2})
                           : curve->is(Op::Tanh) && isPolynomial(curve->input(0), gelu->x,
                                                                 {0, slope, 0, slope * 0.044715});
  return matches ? gelu : std::nullopt;
}

/// 0.5 * x * (1 - Erf(-x / sqrt(2))), the same by way of the complementary error function.
std::optional<Gated> complementaryGeluOf(const Node& root) {
  const auto gelu = gatedBy(root, Op::Sub);
  if (!gelu || gelu->coefficient != 0.5 || cubicOf(gelu->gate->input(0), gelu->x) != Cubic{1}) {
    return std::nullopt;
  }
  const Node* erf = soleProducer(gelu->gate->input(1), Op::Erf);
  const bool matches =
      erf != nullptr && isPolynomial(erf->input(0), gelu->x, {0, -1 / std::numbers::sqrt2});
  return matches ? gelu : std::nullopt;
}

// This is the operator's definition, and Erf is odd.
bool fuseGelu(Node& root, Rewriter& rewriter) {
  auto gelu = geluOf(root);
  if (!gelu) gelu = complementaryGeluOf(root);
  if (!gelu || !rewriter.has(Op::Gelu)) return false;
  Attributes attributes;
  const auto sum = scalarOperationOf(gelu->gate, Op::Add);
  if (sum && sum->x->producerIf(Op::Tanh) != nullptr) {
    attributes.push_back({"approximate", std::string("tanh")});
  }
  rewriter.replaceNode(root, {rewriter.create(Op::Gelu, {gelu->x}, std::move(attributes))});
  return true;
}

// x * (0.5 * gate) -> (x * 0.5) * gate, in a Gelu that the opset has no operator for.
//
// Halving is exact, and Erf is odd. See the consumer fault gelu-order.
bool reorderGelu(Node& root, Rewriter& rewriter) {
  if (rewriter.has(Op::Gelu)) return false;
  if (const auto gelu = complementaryGeluOf(root); gelu && rewriter.has(Op::Div)) {
    const auto apply = [&](Op op, Value* x, double number) {
      return rewriter.create(op, {x, rewriter.scalar(gelu->x->dtype(), number)});
    };
    const Node& erf = *gelu->gate->input(1)->producer();
    Value* curve =
        rewriter.createLike(erf, {apply(Op::Div, gelu->x, std::numbers::sqrt2)}).output();
    Value* gate = apply(Op::Add, curve, 1);
    rewriter.replaceNode(root, {rewriter.create(Op::Mul, {apply(Op::Mul, gelu->x, 0.5), gate})});
    return true;
  }
  const auto gelu = geluOf(root);
  if (!gelu) return false;
  const Node* halving = gelu->gate->output()->soleUser();
  if (!scalarOperationOf(halving, Op::Mul) || halving->output()->soleUser() != &root) return false;
  Value* half = rewriter.scalar(gelu->x->dtype(), 0.5);
  Value* halved = rewriter.createLike(*halving, {gelu->x, half}).output();
  rewriter.replaceNode(root, {rewriter.createLike(root, {halved, gelu->gate->output()}).output()});
  return true;
}

/// Clip(alpha * x + beta, 0, 1).
struct Ramp {
  Value* x;
  double alpha;
  double beta;

  bool isHardSwishGate() const {
    return isRoundingOf(alpha, 1.0 / 6, x->dtype()) && isRoundingOf(beta, 0.5, x->dtype());
  }
};

/// The result of `clamp` over its upper bound, if that ranges from 0 to 1.
std::optional<Ramp> rampOf(const std::optional<Clamp>& clamp) {
  if (!clamp || clamp->low != 0 || !std::isnormal(clamp->high)) return std::nullopt;
  Ramp ramp{clamp->x, 1 / clamp->high, 0};
  if (const auto sum = scalarOperationOf(soleProducer(ramp.x), Op::Add)) {
    ramp = {sum->x, ramp.alpha, sum->number * ramp.alpha};
  }
  if (const auto scaled = scalarOperationOf(soleProducer(ramp.x), Op::Mul)) {
    ramp = {scaled->x, ramp.alpha * scaled->number, ramp.beta};
  } else if (const auto divided = scalarOperationOf(soleProducer(ramp.x), Op::Div)) {
    ramp = {divided->x, ramp.alpha / divided->number, ramp.beta};
  }
  const bool ordinary =
      std::isnormal(static_cast<float>(ramp.alpha)) && std::isfinite(static_cast<float>(ramp.beta));
  return ordinary ? std::optional(ramp) : std::nullopt;
}

Value* createHardSigmoid(const Ramp& ramp, Rewriter& rewriter) {
  return rewriter.create(
      Op::HardSigmoid, {ramp.x},
      {{"alpha", static_cast<float>(ramp.alpha)}, {"beta", static_cast<float>(ramp.beta)}});
}

// Clip(x + 3, 0, 6) / 6 -> HardSigmoid(x), for any line and height, and with another factor too.
bool fuseHardSigmoid(Node& root, Rewriter& rewriter) {
  if (!hasActivations(root)) return false;
  const Node* clip = &root;
  Product product;
  if (!root.is(Op::Clip)) {
    product = productOf(root);
    auto* const gate = std::ranges::find_if(
        product.factors, [](const Value* factor) { return soleProducer(factor, Op::Clip); });
    if (gate == product.factors.end() || product.factors.size() > 2) return false;
    clip = (*gate)->producer();
    product.factors.erase(gate);
  }
  const auto clamp = clampOf(*clip);
  const auto ramp = rampOf(clamp);
  if (!ramp || !rewriter.has(Op::HardSigmoid)) return false;
  // A hard swish may be scaled, and that factor may have been merged with its own.
  const double rest = product.coefficient * clamp->high;
  const bool isScaled = !isRoundingOf(rest, 1, ramp->x->dtype());
  const bool isHardSwish = ramp->isHardSwishGate() && product.factors == Values{ramp->x};
  const bool savesNodes = isScaled ? isHardSwish && product.coefficient != 1 &&
                                         root.output()->dtype() == DType::Float &&
                                         std::isnormal(static_cast<float>(rest))
                                   : product.coefficient != 1 || ramp->x != clip->input(0);
  if (!savesNodes || feedsDiscontinuity(root.output())) return false;
  Value* result = createHardSigmoid(*ramp, rewriter);
  if (!product.factors.empty()) result = rewriter.create(Op::Mul, {product.factors[0], result});
  if (isScaled) result = rewriter.create(Op::Mul, {result, rewriter.scalar(DType::Float, rest)});
  rewriter.replaceNode(root, {result});
  return true;
}

/// Replaces `mul`, which is x * gate(x) exactly, with `activation`.
bool replaceGated(Node& mul, const Gated& gated, const Value* argument, Op activation,
                  Rewriter& rewriter, Attributes attributes = {}) {
  if (gated.x != argument || gated.coefficient != 1 || !rewriter.has(activation)) return false;
  rewriter.replaceNode(mul, {rewriter.create(activation, {gated.x}, std::move(attributes))});
  return true;
}

// x * HardSigmoid<alpha = 1/6, beta = 0.5>(x) -> HardSwish(x), by definition.
bool fuseHardSwish(Node& mul, Rewriter& rewriter) {
  const auto gated = gatedBy(mul, Op::HardSigmoid);
  if (!gated) return false;
  const Node& gate = *gated->gate;
  const Ramp ramp{gate.input(0), gate.floatAttribute("alpha", 0.2F),
                  gate.floatAttribute("beta", 0.5F)};
  return ramp.isHardSwishGate() && replaceGated(mul, *gated, ramp.x, Op::HardSwish, rewriter);
}

// x * Tanh(Softplus(x)) -> Mish(x), by definition.
bool fuseMish(Node& mul, Rewriter& rewriter) {
  const auto gated = gatedBy(mul, Op::Tanh);
  const Node* softplus = gated ? soleProducer(gated->gate->input(0), Op::Softplus) : nullptr;
  return softplus != nullptr && replaceGated(mul, *gated, softplus->input(0), Op::Mish, rewriter);
}

// x * Sigmoid(alpha * x) -> Swish<alpha>(x), by definition.
bool fuseSwish(Node& mul, Rewriter& rewriter) {
  const auto gated = gatedBy(mul, Op::Sigmoid);
  if (!gated) return false;
  const Value* argument = gated->gate->input(0);
  const auto scaled = scalarOperationOf(soleProducer(argument), Op::Mul);
  return replaceGated(mul, *gated, scaled ? scaled->x : argument, Op::Swish, rewriter,
                      {{"alpha", scaled ? static_cast<float>(scaled->number) : 1.0F}});
}

/// The slope, if `value` is a finite multiple of `x` that nothing else reads.
std::optional<double> slopeOf(const Value* value, const Value* x) {
  const auto scaled = scalarOperationOf(soleProducer(value), Op::Mul);
  if (!scaled || scaled->x != x || !std::isnormal(scaled->number)) return std::nullopt;
  return scaled->number;
}

// Max(x, a * x) for 0 < a < 1, and Where(x > 0, x, a * x) -> LeakyRelu<alpha = a>(x)
//
// Each picks a * x where x is negative, and gives NaN for NaN.
bool fuseLeakyRelu(Node& root, Rewriter& rewriter) {
  if (!hasActivations(root)) return false;
  Value* x = nullptr;
  std::optional<double> slope;
  if (root.is(Op::Where)) {
    const Node* test = root.input(0)->producer();
    const bool strict = test != nullptr && test->is(Op::Greater);
    const auto sign = scalarOperationOf(test, strict ? Op::Greater : Op::GreaterOrEqual);
    x = root.input(1);
    if (sign && sign->x == x && sign->number == 0) slope = slopeOf(root.input(2), x);
  } else if (root.inputCount() == 2 && root.input(1) != nullptr) {
    x = root.input(slopeOf(root.input(1), root.input(0)) ? 0 : 1);
    slope = slopeOf(otherOperand(root, x), x);
    if (slope && (*slope < 0 || *slope > 1)) return false;
  }
  if (!slope || !rewriter.has(Op::LeakyRelu)) return false;
  rewriter.replaceNode(
      root, {rewriter.create(Op::LeakyRelu, {x}, {{"alpha", static_cast<float>(*slope)}})});
  return true;
}

// Relu(x) + c * Relu(-x) -> PRelu(x, -c), as Keras exports it.
//
// One of the two terms is 0, as long as c is finite, and both pass NaN on.
bool fusePRelu(Node& add, Rewriter& rewriter) {
  for (size_t side = 0; side < 2; ++side) {
    const Node* positive = soleProducer(add.input(side), Op::Relu);
    const Node* mul = positive != nullptr ? soleProducer(add.input(1 - side), Op::Mul) : nullptr;
    if (mul == nullptr || !hasActivations(add) || !rewriter.has(Op::PRelu)) continue;
    Value* x = positive->input(0);
    const Value* factor = mul->input(mul->input(0)->constant() != nullptr ? 0 : 1);
    const Node* negative = soleProducer(otherOperand(*mul, factor), Op::Relu);
    const Node* negation = negative != nullptr ? negative->input(0)->producerIf(Op::Neg) : nullptr;
    if (negation == nullptr || negation->input(0) != x || factor->constant() == nullptr ||
        x->shape() == nullptr || !broadcastsInto(factor, *x->shape()) ||
        !rewriter.affords(factor->constant()->byteSize(), {mul})) {
      continue;
    }
    auto slopes = factor->constant()->toDoubles();
    if (!slopes || !std::ranges::all_of(*slopes, [](double c) { return std::isfinite(c); }))
      continue;
    std::ranges::transform(*slopes, slopes->begin(), std::negate());
    TensorPtr slope = Tensor::fromDoubles(x->dtype(), factor->constant()->dims(), *slopes);
    rewriter.replaceNode(
        add, {rewriter.create(Op::PRelu, {x, successorOf(factor, std::move(slope), rewriter)})});
    return true;
  }
  return false;
}

}  // namespace

void addActivationRules(RuleSet& rules) {
  /// The formula with Erf, `1 - Erf(-x)` or Tanh, from opset 20.
  rules.add({.name = "fuse-gelu",
             .summary = "Recognize Gelu, exact or approximated by Tanh",
             .roots = {Op::Mul, Op::Div},
             .apply = fuseGelu,
             .minOpset = firstOpset(Op::Gelu)});
  /// Before opset 20, `x * (0.5 * gate)` or the formula with `1 - Erf(-x)` becomes `(x * 0.5) *
  /// gate`.
  rules.add({.name = "reorder-gelu",
             .summary = "Put a decomposed Gelu into the order that ONNX Runtime recognizes",
             .roots = {Op::Mul},
             .apply = reorderGelu});
  /// `Clip(x + 3, 0, 6) / 6` and the like. The result ranges from 0 to 1. A hard swish may have any
  /// scale, which stays as a Mul.
  rules.add({.name = "fuse-hard-sigmoid",
             .summary = "Recognize HardSigmoid",
             .roots = {Op::Mul, Op::Div, Op::Clip},
             .apply = fuseHardSigmoid});
  /// `x * HardSigmoid(x)` with alpha 1/6 and beta 0.5, from opset 14.
  rules.add({.name = "fuse-hard-swish",
             .summary = "Recognize HardSwish",
             .roots = {Op::Mul},
             .apply = fuseHardSwish,
             .minOpset = firstOpset(Op::HardSwish)});
  /// `x * Tanh(Softplus(x))`, from opset 18.
  rules.add({.name = "fuse-mish",
             .summary = "Recognize Mish",
             .roots = {Op::Mul},
             .apply = fuseMish,
             .minOpset = firstOpset(Op::Mish)});
  /// `x * Sigmoid(a * x)`, from opset 24. Off because it is slower.
  rules.add({.name = "fuse-swish",
             .summary = "Recognize Swish",
             .roots = {Op::Mul},
             .apply = fuseSwish,
             .byDefault = false,
             .minOpset = firstOpset(Op::Swish)});
  /// `Max(x, a * x)` or `Where(x > 0, x, a * x)`. For Max, `a` is between 0 and 1.
  rules.add({.name = "fuse-leaky-relu",
             .summary = "Recognize LeakyRelu",
             .roots = {Op::Max, Op::Where},
             .apply = fuseLeakyRelu});
  /// `Relu(x) + c * Relu(-x)`. `c` is a finite constant that broadcasts into `x`.
  rules.add(
      {.name = "fuse-prelu", .summary = "Recognize PRelu", .roots = {Op::Add}, .apply = fusePRelu});
}

}  // namespace onnxopt::fuse
