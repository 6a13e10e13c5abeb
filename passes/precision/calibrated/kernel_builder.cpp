#include "passes/precision/calibrated/kernel_builder.h"

#include <algorithm>
#include <array>

#include "passes/framework/reshaping.h"
#include "passes/fuse/affine.h"

namespace onnxopt::precision::calibrated {

bool KernelBuilder::hasOperators() const {
  using enum Op;
  constexpr std::array kNeeded{QuantizeLinear, DequantizeLinear, Mul,     Pad,   Slice, Concat,
                               Transpose,      Unsqueeze,        Reshape, Shape, Add,   ReduceSum};
  // Before opset 13, DequantizeLinear has one scale for a whole weight.
  return std::ranges::all_of(kNeeded, [&](Op op) { return has(op); }) &&
         has(opset() >= 13 ? Conv : QLinearConv);
}

QuantizedValue KernelBuilder::quantize(Value* x, const Grid& grid) {
  return {create(Op::QuantizeLinear, {x, scaleOf(grid), zeroPointOf(grid)}), &grid};
}

Value* KernelBuilder::dequantize(QuantizedValue x) {
  return create(Op::DequantizeLinear, {x.elements, scaleOf(*x.grid), zeroPointOf(*x.grid)});
}

Value* KernelBuilder::perChannel(const Value& like, std::span<const double> factors) {
  return constant(fuse::channelTensor(DType::Float, factors, *like.rank() - kFirstSpatialAxis));
}

QuantizedValue KernelBuilder::enter(Value* x, const Grid& grid) {
  const size_t rank = *x->rank();
  const Ints axes = identityOf(rank);
  Value* sums = reduce(Op::ReduceSum, x, {axes.begin() + 1, axes.end()}, /*keepDims=*/true);
  Value* zeroOrNaN = create(Op::Mul, {sums, scalar(DType::Float, 0)});
  if (grid.isEqualised()) {
    std::vector<double> inverses = grid.factors;
    for (double& factor : inverses) factor = 1 / factor;
    x = create(Op::Mul, {x, perChannel(*x, inverses)});
  }
  if (const int64_t added = grid.width - std::ssize(grid.factors); added > 0) {
    Ints pads(2 * rank);
    pads[rank + 1] = added;
    x = create(Op::Pad, {x, list(pads)});
  }
  return {quantize(x, grid).elements, &grid, zeroOrNaN};
}

Value* KernelBuilder::leave(QuantizedValue x, const Value& like) {
  const Grid& grid = *x.grid;
  Value* result = dequantize(x);
  const int64_t channels = std::ssize(grid.factors);
  if (grid.width > channels) result = slice(result, {0}, {channels}, {1});
  if (grid.isEqualised()) {
    Value* factors = create(Op::Add, {perChannel(*result, grid.factors), x.zeroOrNaN});
    result = create(Op::Mul, {result, factors});
  } else {
    result = create(Op::Add, {result, x.zeroOrNaN});
  }
  // A mean may drop the axes that a global pool keeps.
  return like.rank() == kFirstSpatialAxis ? reshape(result, {0, channels}) : result;
}

Value* KernelBuilder::zerosLike(const Tensor& perFilter, DType dtype) {
  return constant(Tensor::fromInts(dtype, perFilter.dims(), Ints(perFilter.elementCount())));
}

QuantizedValue KernelBuilder::convolve(const Node* original, QuantizedValue x,
                                       const Filters& filters, const Grid& grid) {
  Attributes attributes = original != nullptr ? original->attributes() : Attributes();
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "group"; });
  attributes.push_back({"group", filters.groups});
  const std::string name = original != nullptr ? original->input(1)->name : "";
  Value* elements = model().addConstant(filters.elements, name.empty() ? "" : name + "_int8");
  Value* scales = constant(filters.scales);
  Value* zeroPoints = zerosLike(*filters.scales, DType::Int8);
  Value* biases = constant(filters.biases);

  const Attributes byFilter{{"axis", int64_t{0}}};
  Node& conv =
      opset() >= 13
          ? createNode(
                Op::Conv,
                {dequantize(x),
                 create(Op::DequantizeLinear, {elements, scales, zeroPoints}, byFilter),
                 create(Op::DequantizeLinear, {biases, constant(filters.biasScales)}, byFilter)},
                std::move(attributes))
          : createNode(Op::QLinearConv,
                       {x.elements, scaleOf(*x.grid), zeroPointOf(*x.grid), elements, scales,
                        zeroPoints, scaleOf(grid), zeroPointOf(grid), biases},
                       std::move(attributes));
  if (original != nullptr) {
    conv.name = original->name;
    conv.extras = original->extras;
  }
  return conv.is(Op::Conv) ? quantize(conv.output(), grid) : QuantizedValue{conv.output(), &grid};
}

QuantizedValue KernelBuilder::apply(const Node& original, std::span<const QuantizedValue> inputs,
                                    const Grid& grid) {
  Values operands = original.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) operands[i] = dequantize(inputs[i]);
  return quantize(createLike(original, operands).output(), grid);
}

QuantizedValue KernelBuilder::apply(Op op, std::span<const QuantizedValue> inputs,
                                    const Grid& grid) {
  Values operands;
  for (const QuantizedValue& input : inputs) operands.push_back(dequantize(input));
  return quantize(create(op, operands), grid);
}

QuantizedValue KernelBuilder::move(const Node& original, QuantizedValue x, const Grid& grid) {
  if (const auto count = repetitionsOf(original)) return {repeatPixels(x.elements, *count), &grid};
  // ONNX Runtime has no integer kernel for a DepthToSpace between quantizers.
  if (original.is(Op::DepthToSpace)) return {createLike(original, {x.elements}).output(), &grid};
  return apply(original, {&x, 1}, grid);
}

/// ONNX Runtime's integer kernels put the channels last, where its Resize copies byte by byte.
/// These Concats copy whole pixels and rows, and the Transposes cancel against the runtime's own.
Value* KernelBuilder::repeatPixels(Value* x, int64_t count) {
  const size_t rank = *x->rank();
  Ints channelsLast = identityOf(rank);
  std::rotate(channelsLast.begin() + 1, channelsLast.begin() + 2, channelsLast.end());
  Value* pixels = transpose(x, channelsLast);
  Ints growth(rank, count);
  growth.front() = growth.back() = 1;
  Value* shape = create(Op::Mul, {create(Op::Shape, {pixels}), list(growth)});
  for (int64_t axis = static_cast<int64_t>(rank) - 1; axis >= 2; --axis)
    pixels = concat(Values(count, unsqueeze(pixels, {axis})), axis);
  return transpose(create(Op::Reshape, {pixels, shape}), inverseOf(channelsLast));
}

}  // namespace onnxopt::precision::calibrated
