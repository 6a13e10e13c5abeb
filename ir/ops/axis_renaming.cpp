#include "ir/ops/axis_renaming.h"

#include <algorithm>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"

namespace onnxopt {
namespace {

using MaybeRemapped = std::optional<RemappedArguments>;

std::optional<Ints> renamed(std::optional<Ints> axes, const AxisRenaming& renaming) {
  if (!axes) return std::nullopt;
  for (int64_t& axis : *axes) axis = renaming.newAxes[axis];
  return std::ranges::count(*axes, kNoAxis) == 0 ? axes : std::nullopt;
}

/// A list that is an attribute before `inputSinceOpset`, and operand `index` from then on.
MaybeRemapped asListArgument(const Node& node, std::string_view attribute, size_t index,
                             int64_t inputSinceOpset, const std::optional<Ints>& values) {
  if (!values) return std::nullopt;
  if (node.model().opset() < inputSinceOpset)
    return RemappedArguments{.attributes = {{std::string(attribute), *values}}};
  return RemappedArguments{.operands = {{index, Tensor::list(*values)}}};
}

MaybeRemapped remapAxis(const Node& node, const AxisRenaming& renaming) {
  const auto old = axisOf(node);
  const int64_t axis = old ? renaming.newAxes[*old] : kNoAxis;
  if (axis == kNoAxis) return std::nullopt;
  if (!takesAxisAsOperand(node.op())) return RemappedArguments{.attributes = {{"axis", axis}}};
  return RemappedArguments{
      .operands = {{1, Tensor::scalar(DType::Int64, static_cast<double>(axis))}}};
}

/// The axes from the node's own onwards must still be the last ones, in their order.
MaybeRemapped remapTrailingAxes(const Node& node, const AxisRenaming& renaming) {
  const auto first = axisOf(node);
  if (!first) return std::nullopt;
  const int64_t shift = static_cast<int64_t>(renaming.rank) - std::ssize(renaming.newAxes);
  for (auto axis = static_cast<int64_t>(*first); axis < std::ssize(renaming.newAxes); ++axis) {
    if (renaming.newAxes[axis] != axis + shift) return std::nullopt;
  }
  return remapAxis(node, renaming);
}

/// A list with an entry for each axis, in which a new axis gets `neutral`.
std::optional<Ints> perAxis(std::span<const Dim> old, int64_t neutral,
                            const AxisRenaming& renaming) {
  const std::optional<Ints> values = constantsOf(old);
  if (!values || values->size() != renaming.newAxes.size()) return std::nullopt;
  Ints list(renaming.rank, neutral);
  for (size_t axis = 0; axis < values->size(); ++axis) {
    if (renaming.newAxes[axis] != kNoAxis) {
      list[renaming.newAxes[axis]] = (*values)[axis];
    } else if ((*values)[axis] != neutral) {
      return std::nullopt;
    }
  }
  return list;
}

MaybeRemapped remapPad(const Node& pad, const AxisRenaming& renaming) {
  const size_t rank = renaming.newAxes.size();
  if (pad.input(3) != nullptr) {
    const std::optional<Ints> axes = intsOf(pad.input(3));
    if (!axes) return std::nullopt;
    return asListArgument(pad, "axes", 3, 18, renamed(normalizeAxes(*axes, rank), renaming));
  }
  const std::optional<Dims> old = padsOf(pad);
  if (!old) return std::nullopt;
  std::optional<Ints> pads = perAxis(std::span(*old).first(rank), 0, renaming);
  const std::optional<Ints> ends = perAxis(std::span(*old).last(rank), 0, renaming);
  if (!pads || !ends) return std::nullopt;
  pads->insert(pads->end(), ends->begin(), ends->end());
  return asListArgument(pad, "pads", 1, 11, pads);
}

MaybeRemapped remapTile(const Node& tile, const AxisRenaming& renaming) {
  const std::optional<Dims> repeats = contentsOf(tile.input(1));
  return repeats ? asListArgument(tile, "repeats", 1, 1, perAxis(*repeats, 1, renaming))
                 : std::nullopt;
}

MaybeRemapped remapSlice(const Node& slice, const AxisRenaming& renaming) {
  const auto ranges = rangesOf(slice);
  if (!ranges) return std::nullopt;
  Ints axes;
  for (const SliceRange& range : *ranges) axes.push_back(static_cast<int64_t>(range.axis));
  MaybeRemapped spelling = asListArgument(slice, "axes", 3, 10, renamed(axes, renaming));
  // All the index operands must have one type.
  if (spelling && !spelling->operands.empty()) {
    TensorPtr& list = spelling->operands.front().second;
    list = Tensor::fromInts(slice.input(1)->dtype(), list->dims(), *list->toInts());
  }
  return spelling;
}

MaybeRemapped remapReduction(const Node& node, const AxisRenaming& renaming) {
  const std::optional<Ints> axes = renamed(axesOf(node), renaming);
  if (axes && axes->empty())
    return renaming.newAxes.empty() ? std::nullopt : MaybeRemapped(RemappedArguments());
  return asListArgument(node, "axes", 1, firstOpsetWithAxesOperand(node.op()), axes);
}

MaybeRemapped remapTranspose(const Node& transpose, const AxisRenaming& renaming) {
  const std::optional<Ints> old = permutationOf(transpose);
  if (!old) return std::nullopt;
  Ints permutation;
  for (const int64_t axis : *old) {
    if (renaming.newAxes[axis] != kNoAxis) permutation.push_back(renaming.newAxes[axis]);
  }
  if (permutation.empty() || permutation.size() != renaming.rank) return std::nullopt;
  return RemappedArguments{.attributes = {{"perm", std::move(permutation)}}};
}

/// Scales and sizes have an entry for each axis, so these can only change places.
MaybeRemapped remapResize(const Node& resize, const AxisRenaming& renaming) {
  const bool permutes = resize.input(0)->rank() == renaming.rank &&
                        renaming.newAxes.size() == renaming.rank &&
                        std::ranges::count(renaming.newAxes, kNoAxis) == 0;
  if (!permutes || resize.findAttribute("axes") != nullptr ||
      resize.stringAttribute("coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    return std::nullopt;
  }
  Ints oldAxes(renaming.rank);
  for (int64_t axis = 0; axis < std::ssize(oldAxes); ++axis) oldAxes[renaming.newAxes[axis]] = axis;
  RemappedArguments spelling;
  for (size_t i = resize.model().opset() >= 11 ? 2 : 1; i < resize.inputCount(); ++i) {
    const Value* list = resize.input(i);
    if (list == nullptr || dimensionOf(list, 0) == 0) continue;
    if (list->constant() == nullptr || list->constant()->dims() != Ints{std::ssize(oldAxes)})
      return std::nullopt;
    spelling.operands.emplace_back(i, gathered(list->constant(), 0, oldAxes));
    if (spelling.operands.back().second == nullptr) return std::nullopt;
  }
  return spelling;
}

MaybeRemapped remapQuantization(const Node& node, const AxisRenaming& renaming) {
  const Dims* scales = node.input(1)->shape();
  if (scales == nullptr || node.intAttribute("block_size", 0) != 0) return std::nullopt;
  return product(*scales) == 1 ? RemappedArguments() : remapAxis(node, renaming);
}

}  // namespace

AxisRenaming AxisRenaming::transposing(std::span<const int64_t> permutation) {
  AxisRenaming renaming{AxisMap(permutation.size()), permutation.size()};
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis)
    renaming.newAxes[permutation[axis]] = axis;
  return renaming;
}

std::optional<RemappedArguments> remappedArguments(const Node& node, const AxisRenaming& renaming) {
  if (node.is(Op::Resize)) return remapResize(node, renaming);
  const Flow flow = flowOf(node.op());
  if (flow == Flow::Unknown || node.model().opset() < 7) return std::nullopt;
  // These contrib operators take a bias along the last axis only.
  if (isContrib(node.op()) && flow == Flow::Elementwise && node.inputCount() > 1)
    return std::nullopt;
  if (flow == Flow::Elementwise) return RemappedArguments();
  if (node.input(0)->rank() != renaming.newAxes.size()) return std::nullopt;
  switch (flow) {
    case Flow::FirstElementwise:
      return !hasShapeOperand(node.op()) && isDeterministic(node)
                 ? MaybeRemapped(RemappedArguments())
                 : std::nullopt;
    case Flow::AlongAxis:
    case Flow::Concat:
    case Flow::Gather:
      return remapAxis(node, renaming);
    case Flow::Softmax:
      return node.model().opset() < 13 ? remapTrailingAxes(node, renaming)
                                       : remapAxis(node, renaming);
    case Flow::FromAxis:
      return remapTrailingAxes(node, renaming);
    case Flow::Pad:
      return remapPad(node, renaming);
    case Flow::Quantization:
      return remapQuantization(node, renaming);
    case Flow::Reduction:
      return remapReduction(node, renaming);
    case Flow::Slice:
      return remapSlice(node, renaming);
    case Flow::Tile:
      return remapTile(node, renaming);
    case Flow::Transpose:
      return remapTranspose(node, renaming);
    default:
      return std::nullopt;
  }
}

}  // namespace onnxopt
