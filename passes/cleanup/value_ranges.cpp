// Comparisons that a value's range decides: a probability is never above 2.

#include "passes/cleanup/value_ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/ops/operands.h"
#include "passes/framework/input_dimensions.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::cleanup {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// More than the relative error of one operation in any float type.
constexpr double kSlack = 1.0 / 64;
/// How many values one comparison may look at, and how large a constant it may read.
constexpr int kMostVisits = 24;
constexpr int64_t kMostElements = 64;

/// Closed bounds on the elements of a float tensor. Any element may also be NaN.
struct Bounds {
  double low = -kInfinity;
  double high = kInfinity;
};

Bounds hull(Bounds a, Bounds b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Bounds negated(Bounds range) { return {-range.high, -range.low}; }

/// An upper bound that still holds after rounding, overflow or underflow in any float type.
double roundedUp(double bound) {
  constexpr double kSmallest = 1e-4;
  constexpr double kLargest = 6e4;
  if (std::isnan(bound) || bound > kLargest) return kInfinity;
  if (bound > 0) return std::max(bound * (1 + kSlack), kSmallest);
  return bound > -kSmallest ? 0 : std::max(bound * (1 - kSlack), -kLargest);
}

Bounds rounded(Bounds range) { return {-roundedUp(-range.low), roundedUp(range.high)}; }

Bounds sumOf(Bounds a, Bounds b) { return rounded({a.low + b.low, a.high + b.high}); }

Bounds productOf(Bounds a, Bounds b) {
  // 0 times infinity is NaN, which needs no bound.
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return rounded({low, high});
}

/// What is left of a range once any number of its elements are added up.
Bounds signOf(Bounds range) {
  return {range.low >= 0 ? 0 : -kInfinity, range.high <= 0 ? 0 : kInfinity};
}

Bounds rangeOfConstant(const Tensor& tensor) {
  const auto values = tensor.elementCount() <= kMostElements ? tensor.toDoubles() : std::nullopt;
  if (!values || values->empty()) return {};
  if (std::ranges::any_of(*values, [](double x) { return std::isnan(x); })) return {};
  const auto [low, high] = std::ranges::minmax(*values);
  return {low, high};
}

class RangeFinder {
 public:
  Bounds rangeOf(const Value* value) {
    if (value->dtype() == DType::Bool) return {0, 1};
    if (!isFloat(value->dtype()) || ++visits_ > kMostVisits) return {};
    if (value->constant() != nullptr) return rangeOfConstant(*value->constant());
    return value->producer() != nullptr ? rangeOfResult(*value->producer()) : Bounds();
  }

 private:
  Bounds rangeOfResult(const Node& node) {
    using enum Op;
    const auto input = [&](size_t index) { return rangeOf(node.input(index)); };
    switch (node.op()) {
      case HardSigmoid:
      case Hardmax:
      case Softmax:
        return {0, 1};
      // ONNX Runtime approximates these two, and does return 1.0000001.
      case Sigmoid:
        return {-kSlack, 1 + kSlack};
      case Tanh:
        return {-1 - kSlack, 1 + kSlack};
      case LogSoftmax:
        return {.high = 0};
      case Abs:
      case Exp:
      case Relu:
      case Sqrt:
        return {.low = 0};
      case Log:
        return {.high = input(0).high <= 1 ? 0 : kInfinity};
      case Neg:
        return negated(input(0));
      case Cast:
        return rounded(input(0));
      case Add:
        return sumOf(input(0), input(1));
      case Sub:
        return sumOf(input(0), negated(input(1)));
      case Mul:
        return productOf(input(0), input(1));
      case Div: {
        const double divisor = scalarOf(node.input(1)).value_or(0);
        if (!std::isnormal(divisor)) return {};
        return productOf(input(0), {1 / divisor, 1 / divisor});
      }
      case Where:
        return hull(input(1), input(2));
      // The maximum of nothing is -inf, and the minimum +inf.
      case ReduceMax:
        return {.high = input(0).high};
      case ReduceMin:
        return {.low = input(0).low};
      case ReduceMean:
      case ReduceSum:
        return signOf(input(0));
      case Expand:
      case Flatten:
      case Gather:
      case GatherElements:
      case Identity:
      case Reshape:
      case Slice:
      case Split:
      case Squeeze:
      case TopK:
      case Transpose:
      case Unsqueeze:
        return input(0);
      default:
        return {};
    }
  }

  int visits_ = 0;
};

bool neverHolds(const Node& comparison) {
  const bool isLess = comparison.is(op::Less) || comparison.is(op::LessOrEqual);
  const bool isStrict = comparison.is(op::Less) || comparison.is(op::Greater);
  const Bounds larger = RangeFinder().rangeOf(comparison.input(isLess ? 1 : 0));
  const Bounds smaller = RangeFinder().rangeOf(comparison.input(isLess ? 0 : 1));
  return isStrict ? larger.high <= smaller.low : larger.high < smaller.low;
}

// Greater(Softmax(x), 2) -> false
//
// No comparison is ever decided to be true, because NaN makes each of them false.
class ComparisonDecider {
 public:
  bool operator()(Node& comparison, Rewriter& rewriter) {
    const Dims* shape = comparison.output()->shape();
    if (shape == nullptr || comparison.isUnused() || !neverHolds(comparison)) return false;
    if (!inputs_) inputs_.emplace(rewriter.model());
    if (!inputs_->covers(*shape)) return false;
    const TensorPtr no = Tensor::scalar(DType::Bool, 0)->reshaped({1});
    rewriter.replaceNode(comparison,
                         {rewriter.create(op::ConstantOfShape, {inputs_->build(rewriter, *shape)},
                                          {{"value", no}})});
    return true;
  }

 private:
  std::optional<InputDimensions> inputs_;
};

}  // namespace

void addValueRangeRules(RuleSet& rules) {
  rules.add({.name = "decide-comparison",
             .summary = "Replace a comparison that the range of its values rules out by false",
             .roots = {op::Greater, op::GreaterOrEqual, op::Less, op::LessOrEqual},
             .apply = ComparisonDecider(),
             .minOpset = 9});
}

}  // namespace onnxopt::cleanup
