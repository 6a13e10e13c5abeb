// Integers are computed in 64 bits and wrap when stored. Floats are computed as doubles and round
// when stored, which for these operators gives the same bits as computing in the narrow type.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/tensor/movement.h"
#include "passes/eval/native.h"

namespace onnxopt {
namespace {

/// Beyond this the runtime's kernels repay its start, and need less memory.
constexpr int64_t kMostElements = 1 << 16;
constexpr double kExactIntegers = 0x1p53;

int64_t wrap(uint64_t value) { return static_cast<int64_t>(value); }

template <typename T>
std::optional<T> compare(Op op, T a, T b) {
  switch (op) {
    case Op::Equal:
      return a == b;
    case Op::Less:
      return a < b;
    case Op::LessOrEqual:
      return a <= b;
    case Op::Greater:
      return a > b;
    case Op::GreaterOrEqual:
      return a >= b;
    default:
      return std::nullopt;
  }
}

bool isComparison(Op op) { return compare(op, 0, 0).has_value(); }

/// A unary operator ignores `b`. Division has been screened by isHazardous.
std::optional<int64_t> apply(const Node& node, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (node.op()) {
    case Op::Add:
      return wrap(x + y);
    case Op::Sub:
      return wrap(x - y);
    case Op::Mul:
      return wrap(x * y);
    case Op::Div:
      return a / b;
    case Op::Mod: {
      const int64_t rest = a % b;
      const bool followsDivisor = node.intAttribute("fmod", 0) == 0;
      return followsDivisor && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Op::Min:
      return std::min(a, b);
    case Op::Max:
      return std::max(a, b);
    case Op::Neg:
      return wrap(-x);
    case Op::Abs:
      return a < 0 ? wrap(-x) : a;
    case Op::Not:
      return a == 0;
    case Op::And:
      return a != 0 && b != 0;
    case Op::Or:
      return a != 0 || b != 0;
    case Op::Xor:
      return (a != 0) != (b != 0);
    default:
      return compare(node.op(), a, b);
  }
}

std::optional<double> apply(const Node& node, double a, double b) {
  switch (node.op()) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return a / b;
    case Op::Pow:
      return b == 0.5 && a > 0 ? std::optional(std::sqrt(a)) : std::nullopt;
    case Op::Neg:
      return -a;
    case Op::Abs:
      return std::abs(a);
    case Op::Sqrt:
      return std::sqrt(a);
    case Op::Reciprocal:
      return 1 / a;
    case Op::Floor:
      return std::floor(a);
    case Op::Ceil:
      return std::ceil(a);
    default:
      return compare(node.op(), a, b);
  }
}

/// Leaves the results in `a`. Returns false if it does not know the operator.
template <typename T>
bool applyToAll(const Node& node, std::vector<T>& a, const std::vector<T>& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    const std::optional<T> result = apply(node, a[i], b[i]);
    if (!result) return false;
    a[i] = *result;
  }
  return !a.empty();
}

TensorPtr nonZero(const Ints& dims, const std::vector<double>& values) {
  Ints flags(values.size());
  std::ranges::transform(values, flags.begin(), [](double value) { return value != 0; });
  return Tensor::fromInts(DType::Bool, dims, flags);
}

/// The dimensions that all inputs broadcast to, if they are small.
std::optional<Ints> commonDims(const Call& call) {
  std::optional<Ints> dims = call.inputs[0]->dims();
  for (const TensorPtr& input : call.inputs) {
    if (dims && input->dims() != *dims) dims = broadcastDims(*dims, input->dims());
  }
  if (!dims || elementCountOf(*dims).value_or(INT64_MAX) > kMostElements) return std::nullopt;
  return dims;
}

TensorPtr elementwise(const Call& call) {
  const Node& node = call.node;
  const DType dtype = call.inputs.front()->dtype();
  const auto dims = commonDims(call);
  if (!dims || call.inputs.size() > 2 || call.inputs.back()->dtype() != dtype) return nullptr;
  const TensorPtr left = expanded(call.inputs.front(), *dims);
  const TensorPtr right = expanded(call.inputs.back(), *dims);
  if (left == nullptr || right == nullptr) return nullptr;
  if (isFloat(dtype)) {
    auto values = left->toDoubles();
    if (!applyToAll(node, *values, *right->toDoubles())) return nullptr;
    return isComparison(node.op()) ? nonZero(*dims, *values)
                                   : Tensor::fromDoubles(dtype, *dims, *values);
  }
  auto values = left->toInts();
  const auto others = right->toInts();
  if (!values || !others || !applyToAll(node, *values, *others)) return nullptr;
  return Tensor::fromInts(isComparison(node.op()) ? DType::Bool : dtype, *dims, *values);
}

TensorPtr where(const Call& call) {
  const DType dtype = call.inputs[1]->dtype();
  const size_t width = bitWidth(dtype) / 8;
  const auto dims = commonDims(call);
  if (!dims || width == 0 || call.inputs[0]->dtype() != DType::Bool ||
      call.inputs[2]->dtype() != dtype) {
    return nullptr;
  }
  const Ints conditions = *expanded(call.inputs[0], *dims)->toInts();
  const std::string chosen(expanded(call.inputs[1], *dims)->bytes()->view());
  std::string result(expanded(call.inputs[2], *dims)->bytes()->view());
  for (size_t i = 0; i < conditions.size(); ++i) {
    if (conditions[i] != 0) std::memcpy(&result[i * width], &chosen[i * width], width);
  }
  return Tensor::fromBytes(dtype, *dims, std::move(result));
}

/// Null unless every value is within the range of `to`.
TensorPtr truncate(const Ints& dims, const std::vector<double>& values, DType to) {
  Ints whole;
  for (const double value : values) {
    if (!(std::abs(value) < kExactIntegers)) return nullptr;
    whole.push_back(static_cast<int64_t>(value));
  }
  TensorPtr result = Tensor::fromInts(to, dims, whole);
  return result->toInts() == whole ? result : nullptr;
}

TensorPtr cast(const TensorPtr& input, DType to) {
  if (input->dtype() == to) return input;
  if (input->elementCount() > kMostElements) return nullptr;
  if (isInteger(to) && !isFloat(input->dtype())) {
    const auto values = input->toInts();
    return values ? Tensor::fromInts(to, input->dims(), *values) : nullptr;
  }
  const auto values = input->toDoubles();
  if (!values) return nullptr;
  if (to == DType::Bool) return nonZero(input->dims(), *values);
  if (isInteger(to)) return truncate(input->dims(), *values, to);
  const bool roundedAlready =
      isInteger(input->dtype()) &&
      std::ranges::any_of(*values, [](double x) { return std::abs(x) >= kExactIntegers; });
  return isFloat(to) && !roundedAlready ? Tensor::fromDoubles(to, input->dims(), *values) : nullptr;
}

/// Only over whole numbers that any float holds, where no way of counting rounds.
TensorPtr range(const Call& call) {
  const DType dtype = call.inputs[0]->dtype();
  if (bitWidth(dtype) < 32) return nullptr;
  Ints operands;
  for (const TensorPtr& input : call.inputs) {
    const auto value = input->elementCount() == 1 ? input->uniformValue() : std::nullopt;
    if (!value || *value != std::trunc(*value) || std::abs(*value) > 0x1p24) return nullptr;
    operands.push_back(static_cast<int64_t>(*value));
  }
  const int64_t limit = operands[1];
  const int64_t step = operands[2];
  if (step == 0 || (limit - operands[0]) / step >= kMostElements) return nullptr;
  Ints values;
  for (int64_t i = operands[0]; step > 0 ? i < limit : i > limit; i += step) values.push_back(i);
  return cast(Tensor::list(values), dtype);
}

/// The product of a shape.
TensorPtr product(const Call& call) {
  const TensorPtr& input = call.inputs[0];
  if (input->rank() != 1 || input->dtype() != DType::Int64 || call.inputs.size() != 1 ||
      input->elementCount() > kMostElements ||
      call.node.intAttribute("noop_with_empty_axes", 0) != 0) {
    return nullptr;
  }
  const auto count = elementCountOf(*input->toInts());
  const Ints dims(call.node.intAttribute("keepdims", 1) != 0 ? 1 : 0, 1);
  return count ? Tensor::fromInts(DType::Int64, dims, {&*count, 1}) : nullptr;
}

}  // namespace

TensorPtr evaluateArithmetic(const Call& call) {
  const Node& node = call.node;
  if (call.inputs.empty() || std::ranges::count(call.inputs, nullptr) != 0) return nullptr;
  switch (node.op()) {
    case Op::Cast:
      return cast(call.inputs[0], static_cast<DType>(node.intAttribute("to", 0)));
    case Op::CastLike:
      return cast(call.inputs[0], call.inputs[1]->dtype());
    case Op::Where:
      return where(call);
    case Op::Range:
      return range(call);
    case Op::ReduceProd:
      return product(call);
    default:
      // Before opset 7, `axis` aligned the operands in another way.
      if (node.findAttribute("axis") != nullptr) return nullptr;
      return isUnaryElementwise(node.op()) || isBroadcasting(node.op()) ? elementwise(call)
                                                                        : nullptr;
  }
}

}  // namespace onnxopt
