#include "passes/framework/value_range.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/operands.h"
#include "passes/framework/match.h"

namespace onnxopt {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// More than the relative error of one operation in any float type.
constexpr double kSlack = 1.0 / 64;
/// How many values one query may look at, and how large a constant it may read.
constexpr int kMostVisits = 24;
constexpr int64_t kMostRangedElements = 4096;

ValueRange hull(ValueRange a, ValueRange b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

ValueRange negated(ValueRange range) { return {-range.high, -range.low}; }

/// An upper bound that still holds after rounding, overflow or underflow in `dtype`.
double roundedUp(double bound, DType dtype) {
  constexpr double kSmallest = 1e-4;
  const double largest = largestFiniteOf(dtype) * (1 - kSlack);
  if (std::isnan(bound) || bound > largest) return kInfinity;
  if (bound > 0) return std::max(bound * (1 + kSlack), kSmallest);
  return bound > -kSmallest ? 0 : std::max(bound * (1 - kSlack), -largest);
}

ValueRange rangeOfSum(ValueRange a, ValueRange b) { return {a.low + b.low, a.high + b.high}; }

ValueRange rangeOfProduct(ValueRange a, ValueRange b) {
  // 0 times infinity is NaN, which needs no bound.
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

bool dividesByOwnSum(const Node& div) {
  const Node* sum = div.input(1)->producerIf(Op::ReduceSum);
  return sum != nullptr && sum->input(0) == div.input(0) && sum->intAttribute("keepdims", 1) != 0;
}

/// What is left of a range once any number of its elements are added up.
ValueRange signOf(ValueRange range) {
  return {range.low >= 0 ? 0 : -kInfinity, range.high <= 0 ? 0 : kInfinity};
}

ValueRange rangeOfConstant(const Tensor& tensor) {
  const auto values =
      tensor.elementCount() <= kMostRangedElements ? tensor.toDoubles() : std::nullopt;
  if (!values || values->empty()) return {};
  if (std::ranges::any_of(*values, [](double x) { return std::isnan(x); })) return {};
  const auto [low, high] = std::ranges::minmax(*values);
  return {low, high};
}

class RangeFinder {
 public:
  ValueRange find(const Value* value) {
    if (value->dtype() == DType::Bool) return {0, 1};
    if (isInteger(value->dtype())) {
      const double limit = std::ldexp(1, bitWidth(value->dtype()));
      return {-limit, limit};
    }
    if (!isFloat(value->dtype()) || ++visits_ > kMostVisits) return {};
    if (value->constant() != nullptr) return rangeOfConstant(*value->constant());
    return value->producer() != nullptr ? rangeOfResult(*value->producer(), value->dtype())
                                        : ValueRange();
  }

 private:
  ValueRange rangeOfResult(const Node& node, DType dtype) {
    using enum Op;
    const auto input = [&](size_t index) { return find(node.input(index)); };
    const auto rounded = [&](ValueRange range) {
      return ValueRange{-roundedUp(-range.low, dtype), roundedUp(range.high, dtype)};
    };
    if (onlyCopies(node.op())) return input(0);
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
      case Relu:
      case Sqrt:
        return {.low = 0};
      case Exp:
        return {0, input(0).high <= 0 ? 1 + kSlack : kInfinity};
      case Log:
        return {.high = input(0).high <= 1 ? 0 : kInfinity};
      case Neg:
        return negated(input(0));
      case Cast:
        return rounded(input(0));
      case Add:
        return rounded(rangeOfSum(input(0), input(1)));
      case Sub:
        return rounded(rangeOfSum(input(0), negated(input(1))));
      case Mul:
        return rounded(rangeOfProduct(input(0), input(1)));
      case Div: {
        if (dividesByOwnSum(node) && input(0).low >= 0) return {0, 1 + kSlack};
        const double divisor = scalarOf(node.input(1)).value_or(0);
        if (!std::isnormal(divisor)) return {};
        return rounded(rangeOfProduct(input(0), {1 / divisor, 1 / divisor}));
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
      case TopK:
        return input(0);
      case Trilu:
        return hull(input(0), {0, 0});
      case ConstantOfShape: {
        const auto fill = fillOf(node.output());
        return fill && !std::isnan(*fill) ? ValueRange{*fill, *fill} : ValueRange();
      }
      default:
        return {};
    }
  }

  int visits_ = 0;
};

}  // namespace

ValueRange rangeOf(const Value* value) { return RangeFinder().find(value); }

double largestFiniteOf(DType dtype) {
  constexpr double kLargestHalf = 65504;
  return dtype == DType::Float16 ? kLargestHalf : std::numeric_limits<float>::max();
}

}  // namespace onnxopt
