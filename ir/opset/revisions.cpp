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

void refuse(NodeForm& form, std::string_view reason) {
  if (form.obstacle.empty()) form.obstacle = reason;
}

/// Removes an attribute and returns its value.
template <typename T>
std::optional<T> take(NodeForm& form, std::string_view name) {
  const auto found = std::ranges::find(form.attributes, name, &Attribute::name);
  if (found == form.attributes.end()) return std::nullopt;
  const AttributeValue value = std::move(found->value);
  form.attributes.erase(found);
  if (const T* held = std::get_if<T>(&value)) return *held;
  const bool isReference = std::holds_alternative<AttributeReference>(value);
  refuse(form, fmt::format("its attribute {} {}", quote(name),
                           isReference ? "comes from a caller" : "has the wrong type"));
  return std::nullopt;
}

void put(NodeForm& form, std::string_view name, AttributeValue value) {
  form.attributes.push_back({std::string(name), std::move(value)});
}

Operand& operandAt(NodeForm& form, size_t index) {
  form.operands.resize(std::max(form.operands.size(), index + 1));
  return form.operands[index];
}

/// The tensor of a constant, or of a Constant node as functions have them. Otherwise null.
TensorPtr tensorOf(const Operand& operand) {
  if (operand.value == nullptr) return operand.constant;
  const Node* producer = operand.value->producerIf(Op::Constant);
  return producer != nullptr ? tensorOfConstantNode(*producer) : operand.value->constant();
}

/// Removes an operand and returns its integers, or nothing if it was omitted.
std::optional<Ints> takeInts(NodeForm& form, size_t index, std::string_view name) {
  const Operand operand = std::exchange(operandAt(form, index), {});
  if (operand.isOmitted()) return std::nullopt;
  const TensorPtr tensor = tensorOf(operand);
  std::optional<Ints> ints = tensor != nullptr ? tensor->toInts() : intsOf(operand.value);
  if (!ints && dimensionOf(operand.value, 0) == 0) return Ints();
  if (!ints) refuse(form, fmt::format("there its input {} must be a constant", quote(name)));
  return ints;
}

void listToOperand(NodeForm& form, std::string_view name, size_t index) {
  if (const auto list = take<Ints>(form, name); list && !list->empty())
    operandAt(form, index).constant = Tensor::list(*list);
}

/// The operand gets the type of the node's first input.
void floatToOperand(NodeForm& form, const Node& node, std::string_view name, size_t index) {
  const std::optional<float> number = take<float>(form, name);
  if (!number) return;
  const DType dtype = node.input(0)->dtype();
  operandAt(form, index) = {
      .constant = Tensor::scalar(isFloat(dtype) ? dtype : DType::Float, *number),
      .needsCast = !isFloat(dtype)};
}

Operand emptyFloats() { return {.constant = Tensor::fromBytes(DType::Float, {0}, {})}; }

template <int64_t kOpset>
void refuseNewMode(NodeForm& form, const Node& node) {
  if (isRedefinedBetween(node, kOpset - 1, kOpset))
    refuse(form, fmt::format("its mode is new in opset {}", kOpset));
}

void raiseAxes(NodeForm& form, const Node& /*node*/) { listToOperand(form, "axes", 1); }

void lowerAxes(NodeForm& form, const Node& /*node*/) {
  const std::optional<Ints> axes = takeInts(form, 1, "axes");
  if (!axes || axes->empty()) return;
  put(form, "axes", *axes);
  take<int64_t>(form, "noop_with_empty_axes");
}

void raiseBatchNorm(NodeForm& form, const Node& /*node*/) {
  if (take<int64_t>(form, "spatial") == 0) refuse(form, "opset 9 removed spatial = 0");
}

// These attributes only concern 8-bit floats, which the schemas rule out where they are unknown.
void dropSaturate(NodeForm& form, const Node& /*node*/) { take<int64_t>(form, "saturate"); }

void dropRoundMode(NodeForm& form, const Node& /*node*/) { take<std::string>(form, "round_mode"); }

void raiseClip(NodeForm& form, const Node& node) {
  floatToOperand(form, node, "min", 1);
  floatToOperand(form, node, "max", 2);
}

void lowerConstant(NodeForm& form, const Node& node) {
  if (TensorPtr tensor = tensorOfConstantNode(node))
    form.attributes = {{"value", std::move(tensor)}};
}

void raiseDft(NodeForm& form, const Node& /*node*/) {
  const Ints axis{take<int64_t>(form, "axis").value_or(1)};
  operandAt(form, 2).constant = Tensor::fromInts(DType::Int64, {}, axis);
}

void lowerDft(NodeForm& form, const Node& /*node*/) {
  const std::optional<Ints> axis = takeInts(form, 2, "axis");
  put(form, "axis", axis && !axis->empty() ? axis->front() : int64_t{-2});
}

void requireUnreadMask(NodeForm& form, const Node& node) {
  if (isRedefinedBetween(node, 11, 12)) refuse(form, "opset 12 changed its mask");
}

void raiseDropout(NodeForm& form, const Node& node) {
  requireUnreadMask(form, node);
  if (const auto ratio = take<float>(form, "ratio"))
    operandAt(form, 1).constant = Tensor::scalar(DType::Float, *ratio);
}

void lowerDropout(NodeForm& form, const Node& node) {
  requireUnreadMask(form, node);
  if (takeInts(form, 2, "training_mode") == Ints{1}) refuse(form, "there it has no training mode");
  take<int64_t>(form, "seed");
  form.operands.resize(1);
}

void raiseGridSample(NodeForm& form, const Node& /*node*/) {
  if (const auto mode = take<std::string>(form, "mode"))
    put(form, "mode", mode->substr(mode->starts_with("bi") ? 2 : 0));
}

void lowerGridSample(NodeForm& form, const Node& node) {
  if (node.input(0)->rank() != 4 && node.input(1)->rank() != 4)
    refuse(form, "there its input must have four axes");
  if (const auto mode = take<std::string>(form, "mode"))
    put(form, "mode", mode == "nearest" ? *mode : "bi" + *mode);
}

void raisePad(NodeForm& form, const Node& node) {
  operandAt(form, 1).constant = Tensor::list(take<Ints>(form, "pads").value_or(Ints()));
  floatToOperand(form, node, "value", 2);
}

void lowerPoolDilations(NodeForm& form, const Node& /*node*/) {
  const Ints dilations = take<Ints>(form, "dilations").value_or(Ints());
  if (std::ranges::count(dilations, 1) != std::ssize(dilations))
    refuse(form, "there it has no attribute 'dilations'");
}

// From opset 22, ceil_mode drops a window that would start in the padding at the end. Rounding down
// gives the same windows if that padding is one less than a window.
void lowerCeilMode(NodeForm& form, const Node& node) {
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
  if (!fits) return refuse(form, "opset 22 changed the windows of its ceil_mode");
  take<int64_t>(form, "ceil_mode");
  take<std::string>(form, "auto_pad");
  take<Ints>(form, "pads");
  put(form, "pads", std::move(pads));
}

void lowerQuantizationAxis(NodeForm& form, const Node& node) {
  if (isRedefinedBetween(node, 12, 13)) refuse(form, "there it has one scale for all elements");
  take<int64_t>(form, "axis");
}

// Before opset 21, only the zero point tells the type of the result.
void lowerQuantizedType(NodeForm& form, const Node& node) {
  const auto dtype = static_cast<DType>(take<int64_t>(form, "output_dtype").value_or(0));
  if (dtype == DType::Undefined || dtype == DType::UInt8 || node.input(2) != nullptr) return;
  const std::optional<Ints> dims = staticShapeOf(node.input(1));
  if (!dims || bitWidth(dtype) != 8) return refuse(form, "there it has no 'output_dtype'");
  operandAt(form, 2).constant =
      Tensor::fromBytes(dtype, *dims, std::string(elementCountOf(*dims).value_or(0), '\0'));
}

void lowerDequantizedType(NodeForm& form, const Node& node) {
  const int64_t dtype = take<int64_t>(form, "output_dtype").value_or(0);
  if (dtype != 0 && static_cast<DType>(dtype) != node.input(1)->dtype())
    refuse(form, "there its result has the type of its scale");
}

// Before opset 11, coordinates are asymmetric. The nearest neighbor is the one before on an axis
// that grows, and the one after on an axis that shrinks.
void raiseResize(NodeForm& form, const Node& node) {
  const TensorPtr tensor = tensorOf(operandAt(form, 1));
  form.operands.insert(form.operands.begin() + 1, emptyFloats());
  put(form, kCoordinates, std::string("asymmetric"));
  const std::string mode = take<std::string>(form, "mode").value_or("nearest");
  put(form, "mode", mode);
  if (mode != "nearest" || node.findAttribute("nearest_mode") != nullptr) return;
  const auto scales = tensor != nullptr ? tensor->toDoubles() : std::nullopt;
  const auto all = [&](auto holds) { return scales && std::ranges::all_of(*scales, holds); };
  const bool grows = node.opName().op == Op::Upsample || all([](double s) { return s >= 1; });
  if (!grows && !all([](double s) { return s <= 1; }))
    refuse(form, "there it rounds one way on all axes");
  put(form, "nearest_mode", std::string(grows ? "floor" : "ceil"));
}

// floor((x + 0.5) / scale) is the half-pixel coordinate, rounded half up.
void raiseTensorFlowResize(NodeForm& form, const Node& node) {
  if (!isRedefinedBetween(node, 12, 13)) return;
  if (node.stringAttribute("mode", "nearest") != "nearest" ||
      take<std::string>(form, "nearest_mode") != "floor")
    refuse(form, "opset 13 removed its coordinate transformation");
  take<std::string>(form, kCoordinates);
  put(form, "nearest_mode", std::string("round_prefer_ceil"));
}

void fillResizeOperands(NodeForm& form, const Node& /*node*/) {
  for (const size_t index : {1, 2}) {
    if (operandAt(form, index).isOmitted()) form.operands[index] = emptyFloats();
  }
}

void raiseRoiAlign(NodeForm& form, const Node& /*node*/) {
  put(form, kCoordinates, std::string("output_half_pixel"));
}

// Shifting the regions would not do, as the older mode also widens them to at least one pixel.
void lowerRoiAlign(NodeForm& form, const Node& /*node*/) {
  if (take<std::string>(form, kCoordinates) != "output_half_pixel")
    refuse(form, "its mode half_pixel is new in opset 16");
}

void raiseScatter(NodeForm& form, const Node& /*node*/) { form.op = Op::ScatterElements; }

void raiseSlice(NodeForm& form, const Node& /*node*/) {
  listToOperand(form, "starts", 1);
  listToOperand(form, "ends", 2);
  listToOperand(form, "axes", 3);
}

// Before opset 13, Softmax and its kin work on all axes from `axis` on, taken together.
void keepLastAxis(NodeForm& form, const Node& node, int64_t defaultAxis) {
  const int64_t axis = take<int64_t>(form, "axis").value_or(defaultAxis);
  if (axis != -1 && (axis < 0 || node.input(0)->rank() != static_cast<size_t>(axis) + 1))
    refuse(form, "opset 13 changed the meaning of its axis");
  put(form, "axis", int64_t{-1});
}

void raiseSoftmax(NodeForm& form, const Node& node) { keepLastAxis(form, node, 1); }

void lowerSoftmax(NodeForm& form, const Node& node) { keepLastAxis(form, node, -1); }

void raiseSplitSizes(NodeForm& form, const Node& /*node*/) { listToOperand(form, "split", 1); }

void lowerSplitSizes(NodeForm& form, const Node& /*node*/) {
  if (const auto sizes = takeInts(form, 1, "split"); sizes && !sizes->empty())
    put(form, "split", *sizes);
}

Dim splitSizeOf(const Node& split) {
  const bool isFromCaller = split.attribute<AttributeReference>("axis") != nullptr;
  return isFromCaller ? Dim() : dimensionOf(split.input(0), split.intAttribute("axis", 0));
}

// ONNX Runtime refuses num_outputs on an empty axis.
void raiseEqualSplit(NodeForm& form, const Node& node) {
  if (!operandAt(form, 1).isOmitted()) return;
  if (!splitSizeOf(node).isPositive()) refuse(form, "there it cannot split an empty axis");
  put(form, "num_outputs", static_cast<int64_t>(node.outputCount()));
}

// With num_outputs the last part may be smaller. Before, the parts are equal.
void lowerEqualSplit(NodeForm& form, const Node& node) {
  const int64_t parts = take<int64_t>(form, "num_outputs").value_or(0);
  const Dim size = splitSizeOf(node);
  if (parts <= 0 || exactDiv(size, parts).isKnown()) return;
  if (!size.isConstant() || parts != std::ssize(node.outputs()))
    return refuse(form, "there its parts must be equal");
  Ints sizes(parts, (size.offset() / parts) + 1);
  sizes.back() = size.offset() - (sizes.front() * (parts - 1));
  operandAt(form, 1).constant = Tensor::list(sizes);
}

void raiseTopK(NodeForm& form, const Node& /*node*/) {
  if (const auto k = take<int64_t>(form, "k")) operandAt(form, 1).constant = Tensor::list(Ints{*k});
}

void raiseUpsampleScales(NodeForm& form, const Node& /*node*/) {
  const auto listed = take<std::vector<float>>(form, "scales");
  if (!listed) return refuse(form, "it has no scales");
  const std::vector<double> scales(listed->begin(), listed->end());
  operandAt(form, 1).constant = Tensor::fromDoubles(DType::Float, {std::ssize(scales)}, scales);
}

void raiseUpsample(NodeForm& form, const Node& /*node*/) { form.op = Op::Resize; }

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
