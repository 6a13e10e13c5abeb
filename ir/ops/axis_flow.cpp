#include "ir/ops/axis_flow.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ir/model.h"
#include "ir/ops/einsum.h"
#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

using MaybeAxes = std::optional<AxisMap>;

/// Reading the equation for each operand is quadratic, and real ones are short.
constexpr size_t kMostEinsumOperands = 4;

int64_t rankOf(const Value* value) { return std::ssize(*value->shape()); }

bool isSingle(const Value* value) {
  return value->shape() != nullptr && product(*value->shape()) == 1;
}

AxisMap none(const Value* operand) { return AxisMap(rankOf(operand), kNoAxis); }

AxisMap shifted(const Value* operand, int64_t offset) {
  AxisMap axes(rankOf(operand));
  std::iota(axes.begin(), axes.end(), offset);
  return axes;
}

AxisMap unmoved(const Value* operand) { return shifted(operand, 0); }

MaybeAxes broadcasted(const Node& node, const Value* operand) {
  const int64_t offset = rankOf(node.output()) - rankOf(operand);
  return offset >= 0 ? MaybeAxes(shifted(operand, offset)) : std::nullopt;
}

/// `axes`, less those that lead to the result's axis `limit` or a later one.
MaybeAxes before(int64_t limit, MaybeAxes axes) {
  if (axes) std::ranges::replace_if(*axes, [&](int64_t axis) { return axis >= limit; }, kNoAxis);
  return axes;
}

/// All axes but `consumed`, which the result may lack.
MaybeAxes allBut(const Node& node, const Value* operand, const std::optional<Ints>& consumed) {
  if (!consumed) return std::nullopt;
  const bool keepsRank = rankOf(node.output()) == rankOf(operand);
  AxisMap axes = none(operand);
  int64_t next = 0;
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    const bool survives = std::ranges::count(*consumed, axis) == 0;
    if (survives) axes[axis] = next;
    if (survives || keepsRank) ++next;
  }
  return axes;
}

MaybeAxes allButAxis(const Node& node, const Value* operand) {
  const auto axis = axisOf(node);
  return axis ? allBut(node, operand, Ints{static_cast<int64_t>(*axis)}) : std::nullopt;
}

MaybeAxes allBeforeAxis(const Node& node, const Value* operand) {
  const auto axis = axisOf(node);
  return axis ? before(*axis, broadcasted(node, operand)) : std::nullopt;
}

/// The axes of `operand` whose index satisfies `isUntouched`.
AxisMap allWhere(const Value* operand, auto isUntouched) {
  AxisMap axes = unmoved(operand);
  std::ranges::replace_if(axes, std::not_fn(isUntouched), kNoAxis);
  return axes;
}

/// For an operand with an element for each index of the result's `axis`.
MaybeAxes listAlong(int64_t axis, const Value* operand) {
  return operand->rank() == 1 ? MaybeAxes(AxisMap{axis}) : std::nullopt;
}

bool hasOneResult(const Node& node) {
  return std::ranges::all_of(node.outputs().subspan(1), std::logical_not());
}

MaybeAxes throughQuantization(const Node& node, size_t index) {
  const Value* operand = node.input(index);
  if (isSingle(node.input(1))) return index == 0 ? unmoved(operand) : none(operand);
  if (node.input(1)->rank() != 1 || node.intAttribute("block_size", 0) != 0) return std::nullopt;
  const auto axis = axisOf(node);
  if (!axis) return std::nullopt;
  return index == 0 ? unmoved(operand) : listAlong(*axis, operand);
}

/// Exporters write `x[:, 0]` with a range for the whole first axis, which `withWhole` counts too.
MaybeAxes throughSlice(const Node& node, bool withWhole = false) {
  const auto ranges = rangesOf(node);
  if (!ranges) return std::nullopt;
  return allWhere(node.input(0), [&](size_t axis) {
    const auto range = std::ranges::find(*ranges, axis, &SliceRange::axis);
    const Dim size = dimensionOf(node.input(0), axis);
    return range == ranges->end() ||
           (withWhole && range->step == 1 && extentOf(*range, size).count == size);
  });
}

/// The axes with a scale of 1, and if `withSizes` those whose size stays.
MaybeAxes throughResize(const Node& node, bool withSizes = false) {
  const Value* x = node.input(0);
  const bool isPlain =
      !node.stringAttribute("coordinate_transformation_mode", "").starts_with("tf_") &&
      node.stringAttribute("keep_aspect_ratio_policy", "stretch") == "stretch";
  // Interpolation may weigh a neighbour with 0, which lets its NaN through.
  const size_t interpolated = node.stringAttribute("mode", "nearest") == "nearest" ? 0 : 2;
  const std::vector<double> scales = scalesOf(node).value_or(std::vector<double>());
  return allWhere(x, [&](size_t axis) {
    if (axis + interpolated >= *x->rank() && !withSizes) return false;
    const std::optional<size_t> entry = resizeEntryOf(node, axis);
    if (!entry) return true;
    if (node.input(3) == nullptr) return isPlain && *entry < scales.size() && scales[*entry] == 1;
    return isPlain && withSizes && dimensionOf(x, axis) == dimensionOf(node.output(), axis);
  });
}

MaybeAxes throughPad(const Node& node) {
  const std::optional<Dims> pads = padsOf(node);
  if (!pads) return std::nullopt;
  return allWhere(node.input(0), [&](size_t axis) {
    return (*pads)[axis] == 0 && (*pads)[axis + (pads->size() / 2)] == 0;
  });
}

MaybeAxes throughTile(const Node& node) {
  const std::optional<Dims> repeats = contentsOf(node.input(1));
  if (!repeats || repeats->size() != node.input(0)->rank()) return std::nullopt;
  return allWhere(node.input(0), [&](size_t axis) { return (*repeats)[axis] == 1; });
}

MaybeAxes throughTranspose(const Node& node) {
  const auto permutation = permutationOf(node);
  if (!permutation) return std::nullopt;
  AxisMap axes = none(node.input(0));
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) axes[(*permutation)[axis]] = axis;
  return axes;
}

/// The axes that stay whole. throughReshape follows the others.
MaybeAxes throughReshaping(const Node& node) {
  if (node.is(Op::Squeeze)) return allBut(node, node.input(0), axesOf(node));
  const Dims& from = *node.input(0)->shape();
  const Dims& to = *node.output()->shape();
  AxisMap axes = none(node.input(0));
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const auto part = from[axis] != 1 ? throughReshape({axis}, from[axis], from, to) : std::nullopt;
    if (part && part->step == 1 && to[part->axis] == from[axis]) axes[axis] = part->axis;
  }
  return axes;
}

MaybeAxes throughGather(const Node& node, size_t index) {
  const auto axis = axisOf(node);
  if (!axis || !node.input(1)->rank()) return std::nullopt;
  if (index == 1) return shifted(node.input(1), static_cast<int64_t>(*axis));
  AxisMap axes = unmoved(node.input(0));
  axes[*axis] = kNoAxis;
  for (size_t i = *axis + 1; i < axes.size(); ++i) axes[i] += rankOf(node.input(1)) - 1;
  return axes;
}

/// Indices may cover less than the data, and then leave some of it out.
MaybeAxes throughElementIndexing(const Node& node, size_t index) {
  const auto indexed = axisOf(node);
  if (!indexed) return std::nullopt;
  return allWhere(node.input(index), [&](size_t axis) {
    return axis != *indexed && dimensionOf(node.input(0), axis) == dimensionOf(node.input(1), axis);
  });
}

/// The last axis of the indices holds a position along each of the data's first axes.
MaybeAxes throughTupleIndexing(const Node& node, size_t index) {
  const std::optional<int64_t> depth = dimensionOf(node.input(1), -1).constant();
  if (!depth) return std::nullopt;
  const int64_t batch = node.intAttribute("batch_dims", 0);
  const int64_t listed = rankOf(node.input(1)) - 1;
  const int64_t indexed = batch + *depth;
  AxisMap axes = none(node.input(index));
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    if (node.is(Op::ScatterND)) {
      if (index == 0 && axis >= indexed) axes[axis] = axis;
      if (index == 2 && axis >= listed) axes[axis] = axis - listed + indexed;
    } else if (axis < (index == 0 ? batch : listed)) {
      axes[axis] = axis;
    } else if (index == 0 && axis >= indexed) {
      axes[axis] = axis - indexed + listed;
    }
  }
  const auto isInResult = [&](int64_t axis) { return axis < rankOf(node.output()); };
  return batch >= 0 && std::ranges::all_of(axes, isInResult) ? MaybeAxes(axes) : std::nullopt;
}

AxisMap throughRecurrence(const Node& node, size_t index) {
  constexpr size_t kLengths = 4;
  const bool batchLeads = node.intAttribute("layout", 0) != 0;
  const bool isSequenceOrState = index == 0 || index == 5 || index == 6;
  AxisMap axes = none(node.input(index));
  const size_t batch = batchLeads || index == kLengths ? 0 : 1;
  if ((isSequenceOrState || index == kLengths) && batch < axes.size())
    axes[batch] = batchLeads ? 0 : 2;
  return axes;
}

/// A scale or zero point of a quantized MatMul.
MaybeAxes throughProductParameter(const Node& node, size_t index) {
  const Value* operand = node.input(index);
  if (isSingle(operand)) return none(operand);
  const bool quantizesRight = node.is(Op::QLinearMatMul) ? index == 4 || index == 5 : index == 3;
  const bool hasColumns = node.input(weightIndex(node.op()))->rank() >= 2;
  return quantizesRight && hasColumns ? listAlong(rankOf(node.output()) - 1, operand)
                                      : std::nullopt;
}

MaybeAxes throughMatMul(const Node& node, size_t index) {
  const size_t right = weightIndex(node.op());
  if (index != 0 && index != right) return throughProductParameter(node, index);
  if (node.input(0)->rank() < 2 || node.input(right)->rank() < 1) return std::nullopt;
  const Value* operand = node.input(index);
  const bool timesVector = node.input(right)->rank() == 1;
  if (timesVector && index == right) return none(operand);
  MaybeAxes axes = timesVector ? unmoved(operand) : broadcasted(node, operand);
  if (axes) (*axes)[axes->size() - (index == 0 ? 1 : 2)] = kNoAxis;
  return axes;
}

MaybeAxes throughGemm(const Node& node, size_t index) {
  if (index >= 2) return broadcasted(node, node.input(index));
  if (node.input(index)->rank() != 2) return std::nullopt;
  AxisMap axes = index == 0 ? AxisMap{0, kNoAxis} : AxisMap{kNoAxis, 1};
  if (node.intAttribute(index == 0 ? "transA" : "transB", 0) != 0) std::swap(axes[0], axes[1]);
  return axes;
}

MaybeAxes throughEinsum(const Node& node, size_t index) {
  const auto equation = node.inputCount() <= kMostEinsumOperands ? equationOf(node) : std::nullopt;
  if (!equation) return std::nullopt;
  const Ints& labels = equation->operands[index];
  const Ints& result = equation->result;
  AxisMap axes;
  for (const int64_t label : labels) {
    if (std::ranges::count(labels, label) > 1) return std::nullopt;
    const auto found = std::ranges::find(result, label);
    axes.push_back(found != result.end() ? found - result.begin() : kNoAxis);
  }
  return axes;
}

MaybeAxes throughConvolution(const Node& node, size_t index) {
  const Value* operand = node.input(index);
  if (index == 0) return before(1, unmoved(operand));
  AxisMap axes = none(operand);
  if (!axes.empty() && node.intAttribute("group", 1) == 1) axes[0] = 1;
  return axes;
}

/// Whether an Attention treats all query positions alike.
bool ignoresQueryPosition(const Node& attention) {
  constexpr auto kHarmless =
      std::to_array<std::string_view>({"kv_num_heads", "q_num_heads", "qk_matmul_output_mode",
                                       "scale", "softcap", "softmax_precision"});
  return std::ranges::all_of(attention.attributes(), [&](const Attribute& attribute) {
    return std::ranges::count(kHarmless, attribute.name) > 0 ||
           (attribute.name == "is_causal" && attention.intAttribute("is_causal", 1) == 0);
  });
}

MaybeAxes throughAttention(const Node& node, size_t index) {
  constexpr size_t kMask = 3;
  const Value* operand = node.input(index);
  const bool hasHeadAxis = node.input(0)->rank() == 4;
  const int64_t heads =
      hasHeadAxis && dimensionOf(node.input(0), 1) == dimensionOf(node.input(1), 1) ? 1 : kNoAxis;
  // The cache, which is a result too, has no axis for the queries.
  const bool eachQueryAlone = hasOneResult(node) && ignoresQueryPosition(node);
  const int64_t queries = eachQueryAlone ? rankOf(node.input(0)) - 2 : kNoAxis;
  AxisMap axes = {0, heads, index == 0 || index == kMask ? queries : kNoAxis, kNoAxis};
  if (operand->rank() > axes.size()) return std::nullopt;
  if (index == kMask) return AxisMap(axes.end() - rankOf(operand), axes.end());
  if (operand->rank() == 3) axes.erase(axes.begin() + 1);
  axes.resize(rankOf(operand));
  return axes;
}

MaybeAxes throughRotary(const Node& node, size_t index) {
  const Value* operand = node.input(index);
  const int64_t last = rankOf(node.output()) - 1;
  if (index == 0) return before(last, unmoved(operand));
  // Given positions, the cosines and sines are tables that those look up.
  const bool isTable = node.input(3) != nullptr && index != 3;
  AxisMap axes = isTable ? AxisMap() : AxisMap{0, last - 1};
  axes.resize(rankOf(operand), kNoAxis);
  return axes;
}

/// For the operators whose further operands are only parameters.
MaybeAxes throughFirstOperand(const Node& node) {
  const Value* x = node.input(0);
  switch (flowOf(node.op())) {
    case Flow::FirstElementwise:
      return isDeterministic(node) ? broadcasted(node, x) : std::nullopt;
    case Flow::AlongAxis:
      return allButAxis(node, x);
    case Flow::Softmax:
      return node.model().opset() < 13 ? allBeforeAxis(node, x) : allButAxis(node, x);
    case Flow::Reduction:
      return allBut(node, x, axesOf(node));
    case Flow::PerRow:
      return x->rank() == node.output()->rank() &&
                     (node.is(Op::ContribMatMulNBits) || node.input(1)->rank() <= 2)
                 ? before(rankOf(x) - 1, unmoved(x))
                 : std::nullopt;
    case Flow::PerMatrix:
      return before(rankOf(x) - 2, unmoved(x));
    case Flow::PerSample:
      return before(1, unmoved(x));
    case Flow::Pad:
      return throughPad(node);
    case Flow::Reshape:
      return throughReshaping(node);
    case Flow::Resize:
      return throughResize(node);
    case Flow::Slice:
      return throughSlice(node);
    case Flow::Tile:
      return throughTile(node);
    case Flow::Transpose:
      return throughTranspose(node);
    default:
      return std::nullopt;
  }
}

bool hasRanks(const Node& node, size_t index) {
  const auto hasRank = [](const Value* value) { return value != nullptr && value->rank(); };
  return hasRank(node.input(0)) && hasRank(node.input(index)) && hasRank(node.output());
}

}  // namespace

std::optional<AxisMap> independentAxes(const Node& node, size_t index) {
  // Before opset 7, broadcasting did not align axes from the right.
  if (!hasRanks(node, index) || node.model().opset() < 7) return std::nullopt;
  const Value* operand = node.input(index);
  switch (flowOf(node.op())) {
    case Flow::Elementwise:
      return broadcasted(node, operand);
    case Flow::FromAxis:
      return allBeforeAxis(node, operand);
    case Flow::SkipNorm:
      return before(rankOf(node.output()) - 1, broadcasted(node, operand));
    case Flow::PerChannel:
      // MaxPool's second result counts elements from the start of the whole tensor.
      if (!hasOneResult(node)) return std::nullopt;
      return index == 0 ? before(2, unmoved(operand)) : listAlong(1, operand);
    case Flow::BatchNorm:
      if (node.outputCount() > 1 || node.intAttribute("training_mode", 0) != 0 ||
          node.input(0)->rank() < 2) {
        return std::nullopt;
      }
      return index == 0 ? unmoved(operand) : listAlong(1, operand);
    case Flow::Attention:
      return throughAttention(node, index);
    case Flow::Concat:
      return allButAxis(node, operand);
    case Flow::Convolution:
      return throughConvolution(node, index);
    case Flow::Einsum:
      return throughEinsum(node, index);
    case Flow::Gather:
      return throughGather(node, index);
    case Flow::GatherElements:
      return throughElementIndexing(node, index);
    case Flow::GatherND:
      return throughTupleIndexing(node, index);
    case Flow::Gemm:
      return throughGemm(node, index);
    case Flow::MatMul:
      return throughMatMul(node, index);
    case Flow::Quantization:
      return throughQuantization(node, index);
    case Flow::Rotary:
      return throughRotary(node, index);
    default:
      const MaybeAxes first = throughFirstOperand(node);
      return first && index != 0 ? none(operand) : first;
  }
}

std::optional<AxisMap> resizableAxes(const Node& node, size_t index) {
  if (!node.input(index)->rank()) return std::nullopt;
  const Flow flow = flowOf(node.op());
  if (flow == Flow::Recurrence) return throughRecurrence(node, index);
  if (index == 0 && flow == Flow::Resize) return throughResize(node, /*withSizes=*/true);
  if (index == 0 && flow == Flow::Slice) return throughSlice(node, /*withWhole=*/true);
  return independentAxes(node, index);
}

size_t axisInResult(const Node& node, size_t output, size_t axis) {
  // The last states of a recurrence lack the axis of time.
  return flowOf(node.op()) == Flow::Recurrence && output > 0 && axis > 0 ? axis - 1 : axis;
}

bool broadcasts(const Use& use) {
  const Op op = use.user().op();
  const Flow flow = flowOf(op);
  return isBroadcasting(op) || op == Op::MatMul || (op == Op::Gemm && use.index() == 2) ||
         (isStandard(op) && use.index() > 0 &&
          (flow == Flow::Elementwise || flow == Flow::FromAxis));
}

std::optional<Demand> demandOn(const Node& node, size_t resultAxis) {
  const Dim size = dimensionOf(node.output(), resultAxis);
  Demand demand;
  bool isIndependent = false;
  for (const Use& use : node.operands()) {
    if (use.value() == nullptr) continue;
    const std::optional<AxisMap> axes = independentAxes(node, use.index());
    if (!axes) return std::nullopt;
    const auto found = std::ranges::find(*axes, static_cast<int64_t>(resultAxis));
    if (found == axes->end()) continue;
    isIndependent = true;
    const size_t axis = found - axes->begin();
    const Dim own = (*use.value()->shape())[axis];
    if (own == 1 && size != 1) continue;
    demand.push_back({use.index(), axis, own != size && own.lowerBound() <= 1});
  }
  return isIndependent ? std::optional(demand) : std::nullopt;
}

std::optional<AxisPart> throughReshape(AxisPart part, Dim extent, const Dims& from,
                                       const Dims& to) {
  // The distance between its elements in memory stays the same.
  Dim step = part.step * product(std::span(from).subspan(part.axis + 1));
  for (size_t axis = to.size(); axis-- > 0 && step.isKnown();) {
    if (exactDiv(to[axis], step * extent).isKnown()) return AxisPart{axis, step};
    step = exactDiv(step, to[axis]);
  }
  return std::nullopt;
}

std::optional<AxisMap> alignedAxes(const Node& node) {
  if (!hasRanks(node, 0)) return std::nullopt;
  if (isAligned(node.op())) return unmoved(node.input(0));
  if (flowOf(node.op()) != Flow::Recurrence || node.input(0)->rank() != 3) return std::nullopt;
  return AxisMap{0, node.intAttribute("layout", 0) == 0 ? 2 : 1, kNoAxis};
}

}  // namespace onnxopt
