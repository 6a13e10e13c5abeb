#include "ir/opset/revisions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/ops/operands.h"
#include "ir/ops/redefinitions.h"
#include "ir/structure.h"
#include "ir/support/error.h"

namespace onnxopt::opset {
namespace {

constexpr std::string_view kCoordinates = "coordinate_transformation_mode";

void refuse(Spelling& spelling, std::string_view reason) {
  if (spelling.obstacle.empty()) spelling.obstacle = reason;
}

/// Removes an attribute and returns its value.
template <typename T>
std::optional<T> take(Spelling& spelling, std::string_view name) {
  const auto found = std::ranges::find(spelling.attributes, name, &Attribute::name);
  if (found == spelling.attributes.end()) return std::nullopt;
  const AttributeValue value = std::move(found->value);
  spelling.attributes.erase(found);
  if (const T* held = std::get_if<T>(&value)) return *held;
  const bool isReference = std::holds_alternative<AttributeReference>(value);
  refuse(spelling, fmt::format("its attribute {} {}", quote(name),
                               isReference ? "comes from a caller" : "has the wrong type"));
  return std::nullopt;
}

void put(Spelling& spelling, std::string_view name, AttributeValue value) {
  spelling.attributes.push_back({std::string(name), std::move(value)});
}

Operand& operandAt(Spelling& spelling, size_t index) {
  spelling.operands.resize(std::max(spelling.operands.size(), index + 1));
  return spelling.operands[index];
}

/// The tensor of a constant, or of a Constant node as functions have them. Otherwise null.
TensorPtr tensorOf(const Operand& operand) {
  if (operand.value == nullptr) return operand.constant;
  const Node* producer = operand.value->producerIf(Op::Constant);
  return producer != nullptr ? tensorOfConstantNode(*producer) : operand.value->constant();
}

/// Removes an operand and returns its integers, or nothing if it was omitted.
std::optional<Ints> takeInts(Spelling& spelling, size_t index, std::string_view name) {
  const Operand operand = std::exchange(operandAt(spelling, index), {});
  if (operand.isOmitted()) return std::nullopt;
  const TensorPtr tensor = tensorOf(operand);
  std::optional<Ints> ints = tensor != nullptr ? tensor->toInts() : intsOf(operand.value);
  if (!ints && dimensionOf(operand.value, 0) == 0) return Ints();
  if (!ints) refuse(spelling, fmt::format("there its input {} must be a constant", quote(name)));
  return ints;
}

void listToOperand(Spelling& spelling, std::string_view name, size_t index) {
  if (const auto list = take<Ints>(spelling, name); list && !list->empty())
    operandAt(spelling, index).constant = Tensor::list(*list);
}

/// The operand gets the type of the node's first input.
void floatToOperand(Spelling& spelling, const Node& node, std::string_view name, size_t index) {
  const std::optional<float> number = take<float>(spelling, name);
  if (!number) return;
  const DType dtype = node.input(0)->dtype();
  operandAt(spelling, index) = {
      .constant = Tensor::scalar(isFloat(dtype) ? dtype : DType::Float, *number),
      .needsCast = !isFloat(dtype)};
}

Operand emptyFloats() { return {.constant = Tensor::fromBytes(DType::Float, {0}, {})}; }

template <int64_t kOpset>
void refuseNewMode(Spelling& spelling, const Node& node) {
  if (isRedefinedBetween(node, kOpset - 1, kOpset))
    refuse(spelling, fmt::format("its mode is new in opset {}", kOpset));
}

void raiseAxes(Spelling& spelling, const Node& /*node*/) { listToOperand(spelling, "axes", 1); }

void lowerAxes(Spelling& spelling, const Node& /*node*/) {
  const std::optional<Ints> axes = takeInts(spelling, 1, "axes");
  if (!axes || axes->empty()) return;
  put(spelling, "axes", *axes);
  take<int64_t>(spelling, "noop_with_empty_axes");
}

void raiseBatchNorm(Spelling& spelling, const Node& /*node*/) {
  if (take<int64_t>(spelling, "spatial") == 0) refuse(spelling, "opset 9 removed spatial = 0");
}

// These attributes only concern 8-bit floats, which the schemas rule out where they are unknown.
void dropSaturate(Spelling& spelling, const Node& /*node*/) { take<int64_t>(spelling, "saturate"); }

void dropRoundMode(Spelling& spelling, const Node& /*node*/) {
  take<std::string>(spelling, "round_mode");
}

void raiseClip(Spelling& spelling, const Node& node) {
  floatToOperand(spelling, node, "min", 1);
  floatToOperand(spelling, node, "max", 2);
}

void lowerConstant(Spelling& spelling, const Node& node) {
  if (TensorPtr tensor = tensorOfConstantNode(node))
    spelling.attributes = {{"value", std::move(tensor)}};
}

void raiseDft(Spelling& spelling, const Node& /*node*/) {
  const Ints axis{take<int64_t>(spelling, "axis").value_or(1)};
  operandAt(spelling, 2).constant = Tensor::fromInts(DType::Int64, {}, axis);
}

void lowerDft(Spelling& spelling, const Node& /*node*/) {
  const std::optional<Ints> axis = takeInts(spelling, 2, "axis");
  put(spelling, "axis", axis && !axis->empty() ? axis->front() : int64_t{-2});
}

void requireUnreadMask(Spelling& spelling, const Node& node) {
  if (isRedefinedBetween(node, 11, 12)) refuse(spelling, "opset 12 changed its mask");
}

void raiseDropout(Spelling& spelling, const Node& node) {
  requireUnreadMask(spelling, node);
  if (const auto ratio = take<float>(spelling, "ratio"))
    operandAt(spelling, 1).constant = Tensor::scalar(DType::Float, *ratio);
}

void lowerDropout(Spelling& spelling, const Node& node) {
  requireUnreadMask(spelling, node);
  if (takeInts(spelling, 2, "training_mode") == Ints{1})
    refuse(spelling, "there it has no training mode");
  take<int64_t>(spelling, "seed");
  spelling.operands.resize(1);
}

void raiseGridSample(Spelling& spelling, const Node& /*node*/) {
  if (const auto mode = take<std::string>(spelling, "mode"))
    put(spelling, "mode", mode->substr(mode->starts_with("bi") ? 2 : 0));
}

void lowerGridSample(Spelling& spelling, const Node& node) {
  if (node.input(0)->rank() != 4 && node.input(1)->rank() != 4)
    refuse(spelling, "there its input must have four axes");
  if (const auto mode = take<std::string>(spelling, "mode"))
    put(spelling, "mode", mode == "nearest" ? *mode : "bi" + *mode);
}

void raisePad(Spelling& spelling, const Node& node) {
  operandAt(spelling, 1).constant = Tensor::list(take<Ints>(spelling, "pads").value_or(Ints()));
  floatToOperand(spelling, node, "value", 2);
}

void lowerPoolDilations(Spelling& spelling, const Node& /*node*/) {
  const Ints dilations = take<Ints>(spelling, "dilations").value_or(Ints());
  if (std::ranges::count(dilations, 1) != std::ssize(dilations))
    refuse(spelling, "there it has no attribute 'dilations'");
}

// From opset 22, ceil_mode drops a window that would start in the padding at the end. Rounding down
// gives the same windows if that padding is one less than a window.
void lowerCeilMode(Spelling& spelling, const Node& node) {
  const auto* kernel = node.attribute<Ints>("kernel_shape");
  if (kernel == nullptr || node.intAttribute("ceil_mode", 0) == 0 ||
      node.stringAttribute("auto_pad", "NOTSET").starts_with("SAME")) {
    return;
  }
  const size_t rank = kernel->size();
  const auto listOf = [&](std::string_view name, size_t size, int64_t fallback) {
    const auto* given = node.attribute<Ints>(name);
    return given != nullptr && given->size() == size ? *given : Ints(size, fallback);
  };
  const Ints strides = listOf("strides", rank, 1);
  const Ints dilations = listOf("dilations", rank, 1);
  Ints pads = listOf("pads", 2 * rank, 0);
  bool mayDrop = false;
  bool fits = node.intAttribute("count_include_pad", 0) == 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t reach = ((*kernel)[axis] - 1) * dilations[axis];
    const int64_t overhang = pads[rank + axis] + strides[axis] - 1;
    mayDrop |= overhang > reach;
    pads[rank + axis] = std::min(overhang, reach);
    fits &= pads[rank + axis] < (*kernel)[axis];
  }
  if (!mayDrop) return;
  if (!fits) return refuse(spelling, "opset 22 changed the windows of its ceil_mode");
  take<int64_t>(spelling, "ceil_mode");
  take<std::string>(spelling, "auto_pad");
  take<Ints>(spelling, "pads");
  put(spelling, "pads", std::move(pads));
}

void lowerQuantizationAxis(Spelling& spelling, const Node& node) {
  if (isRedefinedBetween(node, 12, 13)) refuse(spelling, "there it has one scale for all elements");
  take<int64_t>(spelling, "axis");
}

// Before opset 21, only the zero point tells the type of the result.
void lowerQuantizedType(Spelling& spelling, const Node& node) {
  const auto dtype = static_cast<DType>(take<int64_t>(spelling, "output_dtype").value_or(0));
  if (dtype == DType::Undefined || dtype == DType::UInt8 || node.input(2) != nullptr) return;
  const std::optional<Ints> dims = staticShapeOf(node.input(1));
  if (!dims || bitWidth(dtype) != 8) return refuse(spelling, "there it has no 'output_dtype'");
  operandAt(spelling, 2).constant =
      Tensor::fromBytes(dtype, *dims, std::string(elementCountOf(*dims).value_or(0), '\0'));
}

void lowerDequantizedType(Spelling& spelling, const Node& node) {
  const int64_t dtype = take<int64_t>(spelling, "output_dtype").value_or(0);
  if (dtype != 0 && static_cast<DType>(dtype) != node.input(1)->dtype())
    refuse(spelling, "there its result has the type of its scale");
}

// Before opset 11, coordinates are asymmetric. The nearest neighbor is the one before on an axis
// that grows, and the one after on an axis that shrinks.
void raiseResize(Spelling& spelling, const Node& node) {
  const TensorPtr tensor = tensorOf(operandAt(spelling, 1));
  spelling.operands.insert(spelling.operands.begin() + 1, emptyFloats());
  put(spelling, kCoordinates, std::string("asymmetric"));
  const std::string mode = take<std::string>(spelling, "mode").value_or("nearest");
  put(spelling, "mode", mode);
  if (mode != "nearest" || node.findAttribute("nearest_mode") != nullptr) return;
  const auto scales = tensor != nullptr ? tensor->toDoubles() : std::nullopt;
  const auto all = [&](auto holds) { return scales && std::ranges::all_of(*scales, holds); };
  const bool grows = node.opName().op == Op::Upsample || all([](double s) { return s >= 1; });
  if (!grows && !all([](double s) { return s <= 1; }))
    refuse(spelling, "there it rounds one way on all axes");
  put(spelling, "nearest_mode", std::string(grows ? "floor" : "ceil"));
}

// floor((x + 0.5) / scale) is the half-pixel coordinate, rounded half up.
void raiseTensorFlowResize(Spelling& spelling, const Node& node) {
  if (!isRedefinedBetween(node, 12, 13)) return;
  if (node.stringAttribute("mode", "nearest") != "nearest" ||
      take<std::string>(spelling, "nearest_mode") != "floor")
    refuse(spelling, "opset 13 removed its coordinate transformation");
  take<std::string>(spelling, kCoordinates);
  put(spelling, "nearest_mode", std::string("round_prefer_ceil"));
}

void fillResizeOperands(Spelling& spelling, const Node& /*node*/) {
  for (const size_t index : {1, 2}) {
    if (operandAt(spelling, index).isOmitted()) spelling.operands[index] = emptyFloats();
  }
}

void raiseRoiAlign(Spelling& spelling, const Node& /*node*/) {
  put(spelling, kCoordinates, std::string("output_half_pixel"));
}

// Shifting the regions would not do, as the older mode also widens them to at least one pixel.
void lowerRoiAlign(Spelling& spelling, const Node& /*node*/) {
  if (take<std::string>(spelling, kCoordinates) != "output_half_pixel")
    refuse(spelling, "its mode half_pixel is new in opset 16");
}

void raiseScatter(Spelling& spelling, const Node& /*node*/) { spelling.op = Op::ScatterElements; }

void raiseSlice(Spelling& spelling, const Node& /*node*/) {
  listToOperand(spelling, "starts", 1);
  listToOperand(spelling, "ends", 2);
  listToOperand(spelling, "axes", 3);
}

// Before opset 13, Softmax and its kin work on all axes from `axis` on, taken together.
void keepLastAxis(Spelling& spelling, const Node& node, int64_t defaultAxis) {
  const int64_t axis = take<int64_t>(spelling, "axis").value_or(defaultAxis);
  if (axis != -1 && (axis < 0 || node.input(0)->rank() != static_cast<size_t>(axis) + 1))
    refuse(spelling, "opset 13 changed the meaning of its axis");
  put(spelling, "axis", int64_t{-1});
}

void raiseSoftmax(Spelling& spelling, const Node& node) { keepLastAxis(spelling, node, 1); }

void lowerSoftmax(Spelling& spelling, const Node& node) { keepLastAxis(spelling, node, -1); }

void raiseSplitSizes(Spelling& spelling, const Node& /*node*/) {
  listToOperand(spelling, "split", 1);
}

void lowerSplitSizes(Spelling& spelling, const Node& /*node*/) {
  if (const auto sizes = takeInts(spelling, 1, "split"); sizes && !sizes->empty())
    put(spelling, "split", *sizes);
}

Dim splitSizeOf(const Node& split) {
  const bool isFromCaller = split.attribute<AttributeReference>("axis") != nullptr;
  return isFromCaller ? Dim() : dimensionOf(split.input(0), split.intAttribute("axis", 0));
}

// ONNX Runtime refuses num_outputs on an empty axis.
void raiseEqualSplit(Spelling& spelling, const Node& node) {
  if (!operandAt(spelling, 1).isOmitted()) return;
  if (!splitSizeOf(node).isPositive()) refuse(spelling, "there it cannot split an empty axis");
  put(spelling, "num_outputs", static_cast<int64_t>(node.outputCount()));
}

// With num_outputs the last part may be smaller. Before, the parts are equal.
void lowerEqualSplit(Spelling& spelling, const Node& node) {
  const int64_t parts = take<int64_t>(spelling, "num_outputs").value_or(0);
  const Dim size = splitSizeOf(node);
  if (parts <= 0 || exactDiv(size, parts).isKnown()) return;
  if (!size.isConstant() || parts != std::ssize(node.outputs()))
    return refuse(spelling, "there its parts must be equal");
  Ints sizes(parts, (size.offset() / parts) + 1);
  sizes.back() = size.offset() - (sizes.front() * (parts - 1));
  operandAt(spelling, 1).constant = Tensor::list(sizes);
}

void raiseTopK(Spelling& spelling, const Node& /*node*/) {
  if (const auto k = take<int64_t>(spelling, "k"))
    operandAt(spelling, 1).constant = Tensor::list(Ints{*k});
}

void raiseUpsampleScales(Spelling& spelling, const Node& /*node*/) {
  const auto listed = take<std::vector<float>>(spelling, "scales");
  if (!listed) return refuse(spelling, "it has no scales");
  const std::vector<double> scales(listed->begin(), listed->end());
  operandAt(spelling, 1).constant = Tensor::fromDoubles(DType::Float, {std::ssize(scales)}, scales);
}

void raiseUpsample(Spelling& spelling, const Node& /*node*/) { spelling.op = Op::Resize; }

constexpr auto kRevisions = std::to_array<Revision>({
    {Op::AveragePool, 19, nullptr, lowerPoolDilations},
    {Op::AveragePool, 22, nullptr, lowerCeilMode},
    {Op::BatchNormalization, 9, raiseBatchNorm},
    {Op::Cast, 19, nullptr, dropSaturate},
    {Op::Cast, 24, nullptr, dropRoundMode},
    {Op::CastLike, 19, nullptr, dropSaturate},
    {Op::CastLike, 24, nullptr, dropRoundMode},
    {Op::Clip, 11, raiseClip},
    {Op::Constant, 12, nullptr, lowerConstant},
    {Op::DFT, 20, raiseDft, lowerDft},
    {Op::DequantizeLinear, 13, nullptr, lowerQuantizationAxis},
    {Op::DequantizeLinear, 23, nullptr, lowerDequantizedType},
    {Op::Dropout, 12, raiseDropout, lowerDropout},
    {Op::GridSample, 20, raiseGridSample, lowerGridSample},
    {Op::Hardmax, 13, raiseSoftmax, lowerSoftmax},
    {Op::LogSoftmax, 13, raiseSoftmax, lowerSoftmax},
    {Op::LpPool, 18, nullptr, lowerPoolDilations},
    {Op::LpPool, 22, nullptr, lowerCeilMode},
    {Op::MaxPool, 22, nullptr, lowerCeilMode},
    {Op::Pad, 11, raisePad},
    {Op::Pad, 19, nullptr, refuseNewMode<19>},
    {Op::QuantizeLinear, 13, nullptr, lowerQuantizationAxis},
    {Op::QuantizeLinear, 19, nullptr, dropSaturate},
    {Op::QuantizeLinear, 21, nullptr, lowerQuantizedType},
    {Op::ReduceL1, 18, raiseAxes, lowerAxes},
    {Op::ReduceL2, 18, raiseAxes, lowerAxes},
    {Op::ReduceLogSum, 18, raiseAxes, lowerAxes},
    {Op::ReduceLogSumExp, 18, raiseAxes, lowerAxes},
    {Op::ReduceMax, 18, raiseAxes, lowerAxes},
    {Op::ReduceMean, 18, raiseAxes, lowerAxes},
    {Op::ReduceMin, 18, raiseAxes, lowerAxes},
    {Op::ReduceProd, 18, raiseAxes, lowerAxes},
    {Op::ReduceSum, 13, raiseAxes, lowerAxes},
    {Op::ReduceSumSquare, 18, raiseAxes, lowerAxes},
    {Op::Resize, 11, raiseResize},
    {Op::Resize, 13, raiseTensorFlowResize, fillResizeOperands},
    {Op::Resize, 19, nullptr, refuseNewMode<19>},
    {Op::RoiAlign, 16, raiseRoiAlign, lowerRoiAlign},
    {Op::Scatter, 11, raiseScatter},
    {Op::ScatterElements, 18, nullptr, refuseNewMode<18>},
    {Op::ScatterND, 18, nullptr, refuseNewMode<18>},
    {Op::Slice, 10, raiseSlice},
    {Op::Softmax, 13, raiseSoftmax, lowerSoftmax},
    {Op::Split, 13, raiseSplitSizes, lowerSplitSizes},
    {Op::Split, 18, raiseEqualSplit, lowerEqualSplit},
    {Op::Squeeze, 13, raiseAxes, lowerAxes},
    {Op::TopK, 10, raiseTopK},
    {Op::Unsqueeze, 13, raiseAxes, lowerAxes},
    {Op::Upsample, 9, raiseUpsampleScales},
    {Op::Upsample, 10, raiseUpsample},
});
static_assert(std::ranges::is_sorted(kRevisions, {}, &Revision::op));

}  // namespace

const Revision* findRevision(Op op, int64_t opset) {
  const auto revisions = std::ranges::equal_range(kRevisions, op, {}, &Revision::op);
  const auto* found = std::ranges::find(revisions, opset, &Revision::opset);
  return found != revisions.end() ? found : nullptr;
}

}  // namespace onnxopt::opset
