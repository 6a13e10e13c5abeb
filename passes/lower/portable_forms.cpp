#include "passes/lower/portable_forms.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/ops/operands.h"
#include "passes/framework/reshaping.h"
#include "passes/lower/decompositions.h"

namespace onnxopt::lower {
namespace {

constexpr int64_t kLast = std::numeric_limits<int64_t>::max();

/// `node` on other inputs, and without one of its attributes.
Value* recreate(const Node& node, const Values& inputs, std::string_view dropped,
                Decomposer& builder) {
  Node& copy = builder.createLike(node, inputs);
  copy.removeAttribute(dropped);
  return copy.output();
}

// The last of equal extremes is the first from the other end.
Values withoutLastIndex(const Node& node, Decomposer& builder) {
  if (node.intAttribute("select_last_index", 0) == 0 || builder.targetOpset() >= 12) return {};
  Value* x = node.input(0);
  const int64_t axis = givenAxis(node);
  Value* reversed = builder.slice(x, {-1}, {-kLast}, {axis}, {-1});
  Value* last = builder.sub(builder.sizeOf(x, axis), builder.integer(1));
  return {builder.sub(last, recreate(node, {reversed}, "select_last_index", builder))};
}

/// `listed` holds `groups` lists with an entry for each of `axes`. The result holds as many with an
/// entry for each axis of `rank`, taken from `defaults`, which is laid out like it, for the others.
Value* spreadOverAxes(Value* listed, const Ints& axes, int64_t rank, int64_t groups,
                      Value* defaults, Decomposer& builder) {
  Ints sources(groups * rank);
  std::iota(sources.begin(), sources.end(), 0);
  for (int64_t group = 0, next = groups * rank; group < groups; ++group) {
    for (const int64_t axis : axes) sources[(group * rank) + axis] = next++;
  }
  return builder.gather(builder.concat({defaults, listed}, 0), builder.list(sources));
}

Value* wrapAround(Value* x, const Dims& pads, Decomposer& builder) {
  const int64_t rank = std::ssize(pads) / 2;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto before = pads[axis].constant();
    const auto after = pads[rank + axis].constant();
    if (before < 0 || after < 0) return nullptr;
    if (before == 0 && after == 0) continue;
    Value* size = builder.sizeOf(x, axis);
    Value* positions =
        builder.create(Op::Range, {builder.integer(-*before),
                                   builder.add(size, builder.integer(*after)), builder.integer(1)});
    x = builder.gather(x, builder.create(Op::Mod, {positions, size}), axis);
  }
  return x;
}

Values portablePad(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (node.stringAttribute("mode", "") == "wrap") {
    const std::optional<Dims> pads = padsOf(node);
    return {pads && isNumeric(x->dtype()) ? wrapAround(x, *pads, builder) : nullptr};
  }
  const std::optional<Ints> given = intsOf(node.input(3));
  const auto axes = given && x->rank() ? normalizeAxes(*given, *x->rank()) : std::nullopt;
  if (!axes) return {};
  const int64_t rank = std::ssize(*x->shape());
  Values inputs{
      x, spreadOverAxes(node.input(1), *axes, rank, 2, builder.list(Ints(2 * rank)), builder)};
  if (node.input(2) != nullptr) inputs.push_back(node.input(2));
  return {builder.createLike(node, inputs).output()};
}

// Before opset 12, the exponent has the type of the base.
Values powerOfOneType(const Node& node, Decomposer& builder) {
  Value* base = node.input(0);
  Value* exponent = node.input(1);
  const DType dtype = base->dtype();
  if (isInteger(dtype) && scalarOf(exponent) == 2 && exponent->rank() == 0)
    return {builder.mul(base, base)};
  if (dtype == exponent->dtype() && isFloat(dtype)) return {};
  if (!isFloat(dtype) && dtype != DType::Int32) return {};
  const bool isExact = isFloat(dtype) && (scalarOf(exponent) == 2 || scalarOf(exponent) == 3);
  const DType common = isExact ? dtype : DType::Double;
  Value* power = builder.create(
      Op::Pow, {builder.castIfNeeded(base, common), builder.castIfNeeded(exponent, common)});
  return {builder.castIfNeeded(power, dtype)};
}

// Before opset 13, a quantizer has one scale, so one for each channel takes arithmetic.
Values quantizationAsArithmetic(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  const std::optional<size_t> axis = axisOf(node);
  if (builder.targetOpset() >= 13 || !axis || node.intAttribute("block_size", 0) != 0 ||
      node.input(1)->rank() != 1 || node.input(1)->dtype() != DType::Float) {
    return {};
  }
  Ints column(*x->rank() - *axis, 1);
  column[0] = -1;
  Value* scale = builder.reshape(node.input(1), column);
  Value* zeroPoint = node.input(2) != nullptr
                         ? builder.reshape(builder.cast(node.input(2), DType::Float), column)
                         : nullptr;
  const DType dtype = node.output()->dtype();
  x = builder.castIfNeeded(x, DType::Float);
  if (node.is(Op::DequantizeLinear)) {
    Value* result = builder.mul(zeroPoint != nullptr ? builder.sub(x, zeroPoint) : x, scale);
    return {builder.castIfNeeded(result, dtype)};
  }
  if (dtype != DType::Int8 && dtype != DType::UInt8) return {};
  Value* steps = builder.create(Op::Round, {builder.div(x, scale)});
  if (zeroPoint != nullptr) steps = builder.add(steps, zeroPoint);
  return {builder.create(Op::QuantizeLinear,
                         {steps, builder.like(scale, 1), builder.scalar(dtype, 0)})};
}

// To reduce no axis is to reduce a new one of size 1.
Values withoutNoOp(const Node& node, Decomposer& builder) {
  if (node.intAttribute("noop_with_empty_axes", 0) == 0 || listOperand(node, "axes", 1) != Ints())
    return {};
  return {builder.reduce(node.op(), builder.unsqueeze(node.input(0), {0}), {0}, false)};
}

Values withoutAllowZero(const Node& node, Decomposer& builder) {
  if (node.intAttribute("allowzero", 0) == 0 || builder.targetOpset() >= 14) return {};
  return {builder.reshapeTo(node.input(0), node.input(1))};
}

// Opset 10 rounds up where it shrinks and down where it grows. Later, a node does one of the two.
Values resizeInTwoSteps(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  Value* one = builder.scalar(DType::Float, 1);
  for (const Op part : {Op::Min, Op::Max}) {
    const std::string rounding = part == Op::Min ? "ceil" : "floor";
    x = builder.create(Op::Resize, {x, builder.create(part, {node.input(1), one})},
                       {{"nearest_mode", rounding}});
  }
  return {x};
}

Values resizeOfAllAxes(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  const auto* given = node.attribute<Ints>("axes");
  const auto axes = given && x->rank() ? normalizeAxes(*given, *x->rank()) : std::nullopt;
  if (!axes) return {};
  const int64_t rank = std::ssize(*x->shape());
  Values inputs = node.inputs();
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || dimensionOf(inputs[i], 0) == 0) continue;
    // A region has all starts and then all ends.
    std::vector<double> whole(i == 1 ? rank : 0, 0);
    whole.insert(whole.end(), rank, 1);
    const DType dtype = inputs[i]->dtype();
    if (i != 3 && !isFloat(dtype)) return {};
    Value* defaults =
        i == 3 ? builder.create(Op::Shape, {x})
               : builder.constant(Tensor::fromDoubles(dtype, {std::ssize(whole)}, whole));
    inputs[i] = spreadOverAxes(inputs[i], *axes, rank, i == 1 ? 2 : 1, defaults, builder);
  }
  return {recreate(node, inputs, "axes", builder)};
}

Values sliceOfShape(const Node& node, Decomposer& builder) {
  const int64_t start = node.intAttribute("start", 0);
  const int64_t end = node.intAttribute("end", kLast);
  if (start == 0 && node.findAttribute("end") == nullptr) return {};
  return {builder.slice(builder.create(Op::Shape, {node.input(0)}), {start}, {end}, {0})};
}

// All opsets agree on the last axis.
Values softmaxOfLastAxis(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  const auto alongLast = [&](Value* rows) {
    return builder.createLike(node, {rows}, {{"axis", int64_t{-1}}}).output();
  };
  if (builder.opset() < 13) {
    Value* rows = alongLast(builder.create(Op::Flatten, {x}, {{"axis", givenAxis(node)}}));
    return {builder.reshapeTo(rows, builder.create(Op::Shape, {x}))};
  }
  const std::optional<size_t> axis = axisOf(node);
  if (!axis || *axis + 1 == x->rank()) return {};
  Ints swap = identityOf(*x->rank());
  std::swap(swap[*axis], swap.back());
  return {builder.transpose(alongLast(builder.transpose(x, swap)), swap)};
}

}  // namespace

Values portableForm(Node& node, Decomposer& builder) {
  if (flowOf(node.op()) == Flow::Softmax) return softmaxOfLastAxis(node, builder);
  if (isReduction(node.op())) return withoutNoOp(node, builder);
  switch (node.op()) {
    case Op::ArgMax:
    case Op::ArgMin:
      return withoutLastIndex(node, builder);
    case Op::DequantizeLinear:
    case Op::QuantizeLinear:
      return quantizationAsArithmetic(node, builder);
    case Op::Pad:
      return portablePad(node, builder);
    case Op::Pow:
      return powerOfOneType(node, builder);
    case Op::Reshape:
      return withoutAllowZero(node, builder);
    case Op::Resize:
      return builder.opset() < 11 ? resizeInTwoSteps(node, builder)
                                  : resizeOfAllAxes(node, builder);
    case Op::Shape:
      return sliceOfShape(node, builder);
    case Op::Clip:
    case Op::GlobalLpPool:
    case Op::GroupNormalization:
    case Op::Max:
    case Op::Min:
    case Op::Relu:
    case Op::Split:
    case Op::Swish:
      return decompose(node, builder);
    default:
      return {};
  }
}

bool hasFormForNewerOpset(Op op) {
  return flowOf(op) == Flow::Softmax || op == Op::GlobalLpPool || op == Op::GroupNormalization ||
         op == Op::Split;
}

}  // namespace onnxopt::lower
