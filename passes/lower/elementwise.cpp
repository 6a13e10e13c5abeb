#include "passes/consumers/consumer_faults.h"
#include "passes/lower/decompositions.h"

namespace onnxopt::lower {
namespace {

/// Max or Min of two values. Like those, it gives NaN if either is.
Value* extremumByWhere(Op extremum, Value* a, Value* b, Decomposer& builder) {
  Value* takesFirst = extremum == Op::Max ? builder.less(b, a) : builder.less(a, b);
  if (isFloat(a->dtype()))
    takesFirst = builder.create(Op::Or, {takesFirst, builder.create(Op::IsNaN, {a})});
  return builder.where(takesFirst, a, b);
}

Value* extremumOf(Op extremum, Value* a, Value* b, Decomposer& builder) {
  return hasKernel(extremum, a->dtype(), builder.opset())
             ? builder.create(extremum, {a, b})
             : extremumByWhere(extremum, a, b, builder);
}

bool canSelect(const Value* x, const Decomposer& builder) {
  return hasKernel(Op::Where, x->dtype(), builder.opset());
}

}  // namespace

Values decomposeCastLike(const Node& node, Decomposer& builder) {
  const DType dtype = node.input(1)->dtype();
  if (dtype == DType::Undefined) return {};
  Attributes attributes = node.attributes();
  attributes.push_back({"to", static_cast<int64_t>(dtype)});
  return {builder.create(Op::Cast, {node.input(0)}, std::move(attributes))};
}

// A bound that is left out is the largest finite number, so an infinity does not pass.
Values decomposeClip(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (!canSelect(x, builder)) return {};
  const double largest = largestFiniteOf(builder.opset() < 11 ? DType::Float : x->dtype());
  const auto bound = [&](size_t index, std::string_view attribute, double fallback) {
    if (node.input(index) != nullptr || !isFloat(x->dtype())) return node.input(index);
    const auto* given = node.attribute<float>(attribute);
    return builder.like(x, given != nullptr ? *given : fallback);
  };
  if (Value* lowest = bound(1, "min", -largest)) x = extremumOf(Op::Max, x, lowest, builder);
  if (Value* highest = bound(2, "max", largest)) x = extremumOf(Op::Min, x, highest, builder);
  return {x};
}

// ONNX's body divides by a scale of 0 if all elements are 0.
Values decomposeDynamicQuantization(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  Value* zero = builder.scalar(DType::Float, 0);
  Value* levels = builder.like(zero, 255);
  Value* low = builder.create(Op::Min, {zero, builder.reduce(Op::ReduceMin, x, {}, false)});
  Value* high = builder.create(Op::Max, {zero, builder.reduce(Op::ReduceMax, x, {}, false)});
  Value* scale = builder.where(builder.less(low, high), builder.div(builder.sub(high, low), levels),
                               builder.like(zero, 1));
  Value* zeroPoint = builder.create(Op::QuantizeLinear, {builder.create(Op::Neg, {low}), scale});
  return {builder.create(Op::QuantizeLinear, {x, scale, zeroPoint}), scale, zeroPoint};
}

Values decomposeExtremum(const Node& node, Decomposer& builder) {
  Value* result = node.input(0);
  if (!canSelect(result, builder)) return {};
  for (const Use& use : node.operands().subspan(1))
    result = extremumByWhere(node.op(), result, use.value(), builder);
  return {result};
}

// NaN alone is neither below 1 nor above 0. Equal takes no floats before opset 11.
Values decomposeIsNaN(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (!isFloat(x->dtype())) return {};
  if (builder.opset() >= 11 && builder.has(Op::Equal))
    return {builder.create(Op::Not, {builder.create(Op::Equal, {x, x})})};
  Value* below = builder.less(x, builder.like(x, 1));
  Value* above = builder.create(Op::Greater, {x, builder.like(x, 0)});
  return {builder.create(Op::Not, {builder.create(Op::Or, {below, above})})};
}

Values decomposeRelu(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (!canSelect(x, builder)) return {};
  return {builder.create(Op::Max, {x, builder.like(x, 0)})};
}

// max(x, 0) + log1p(exp(-|x|)). ONNX's log(1 + exp(x)) overflows above 88 and is 0 below -17.
// log1p(t) is the logarithm of the rounded sum 1 + t, less the relative error of that sum.
Values decomposeSoftplus(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (!isFloat(x->dtype())) return {};
  Value* one = builder.like(x, 1);
  Value* tail = builder.create(Op::Exp, {builder.create(Op::Neg, {builder.create(Op::Abs, {x})})});
  Value* sum = builder.add(tail, one);
  Value* error = builder.div(builder.sub(builder.sub(sum, one), tail), sum);
  Value* rest = builder.sub(builder.create(Op::Log, {sum}), error);
  return {builder.add(builder.create(Op::Relu, {x}), rest)};
}

}  // namespace onnxopt::lower
