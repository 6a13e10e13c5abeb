#include "ir/shape/native_shapes.h"

#include <algorithm>
#include <array>
#include <map>

#include "ir/model.h"
#include "ir/ops/einsum.h"
#include "ir/ops/operands.h"
#include "ir/shape/contents.h"
#include "ir/shape/reshape.h"
#include "ir/shape/window_shapes.h"

namespace onnxopt {
namespace {

using MaybeShape = std::optional<Dims>;

MaybeShape shapeOf(const Value* value) {
  return value != nullptr ? value->type.shape : std::nullopt;
}

DType dtypeOf(const Value* value) { return value != nullptr ? value->dtype() : DType::Undefined; }

/// A shape that a tensor gives, as for Expand. A negative entry would fail, so it says nothing.
MaybeShape shapeIn(const Value* value) {
  MaybeShape shape = contentsOf(value);
  if (shape) std::ranges::replace_if(*shape, [](Dim dim) { return dim.upperBound() < 0; }, Dim());
  return shape;
}

MaybeShape broadcastOfInputs(const Node& node) {
  Dims shape;
  for (const Use& use : node.operands()) {
    if (use.value()->shape() == nullptr) return std::nullopt;
    shape = shape.empty() ? *use.value()->shape() : broadcastShapes(shape, *use.value()->shape());
  }
  return shape;
}

/// libonnx overlooks that a label's dimension of 1 broadcasts. It says 1 for the result if that is
/// the letter's first size, and its checker then refuses any other number, so that stays open.
MaybeShape shapeOfEinsum(const Node& einsum) {
  const std::optional<EinsumEquation> equation = equationOf(einsum);
  if (!equation) return std::nullopt;
  std::map<int64_t, Dim> first;
  std::map<int64_t, Dim> sizes;
  for (size_t i = 0; i < equation->operands.size(); ++i) {
    for (size_t axis = 0; const int64_t label : equation->operands[i]) {
      const Dim size = (*einsum.input(i)->shape())[axis++];
      sizes[label] = first.emplace(label, size).second ? size : broadcast(sizes[label], size);
    }
  }
  Dims shape;
  for (const int64_t label : equation->result) {
    const bool disputed =
        label > 0 && first[label] == 1 && sizes[label].constant().value_or(1) != 1;
    shape.push_back(disputed ? Dim() : sizes[label]);
  }
  return shape;
}

MaybeShape shapeOfTranspose(const Node& node) {
  const auto permutation = permutationOf(node);
  if (!permutation) return std::nullopt;
  Dims shape;
  for (const int64_t axis : *permutation) shape.push_back(dimensionOf(node.input(0), axis));
  return shape;
}

MaybeShape shapeOfFlatten(const Node& node) {
  const Dims* input = node.input(0)->shape();
  int64_t axis = givenAxis(node);
  if (input != nullptr && axis < 0) axis += std::ssize(*input);
  if (input == nullptr || axis < 0 || axis > std::ssize(*input)) return Dims(2);
  return Dims{product(std::span(*input).first(axis)), product(std::span(*input).subspan(axis))};
}

MaybeShape shapeOfUnsqueeze(const Node& node) {
  const auto axes = axesOf(node);
  if (!axes) return std::nullopt;
  Dims shape = *node.input(0)->shape();
  for (const int64_t axis : *axes) shape.insert(shape.begin() + axis, 1);
  return shape;
}

MaybeShape reduced(const Value* input, const std::optional<Ints>& axes, bool keepDims) {
  MaybeShape shape = shapeOf(input);
  if (!shape || !axes) return shape && keepDims ? MaybeShape(Dims(shape->size())) : std::nullopt;
  int64_t erased = 0;
  for (const int64_t axis : *axes) {
    (*shape)[axis - erased] = 1;
    if (!keepDims) shape->erase(shape->begin() + (axis - erased++));
  }
  return shape;
}

MaybeShape shapeOfArgExtreme(const Node& node) {
  const auto axis = axisOf(node);
  if (!axis) return std::nullopt;
  return reduced(node.input(0), Ints{static_cast<int64_t>(*axis)},
                 node.intAttribute("keepdims", 1) != 0);
}

MaybeShape shapeOfConcat(const Node& node) {
  MaybeShape shape;
  bool isVouchedFor = false;
  for (const Use& use : node.operands()) {
    const Dims* part = use.value()->shape();
    if (part == nullptr || (shape && shape->size() != part->size())) return std::nullopt;
    const auto axis = normalizeAxis(givenAxis(node), part->size());
    if (!axis) return std::nullopt;
    const bool takesOver = !isVouchedFor && alwaysAppends(*use.value(), *axis);
    isVouchedFor |= takesOver;
    if (!shape) {
      shape = *part;
      continue;
    }
    for (size_t i = 0; i < part->size(); ++i) {
      Dim& dim = (*shape)[i];
      if (i == *axis) {
        dim = dim + (*part)[i];
      } else if ((*part)[i].isConstant() && dim != (*part)[i]) {
        dim = dim.isConstant() ? Dim() : (*part)[i];
      } else if (takesOver && dim.isKnown() && !dim.isConstant()) {
        dim = (*part)[i];
      }
    }
  }
  return shape;
}

MaybeShape shapeOfSlice(const Node& node) {
  MaybeShape shape = shapeOf(node.input(0));
  if (!shape) return std::nullopt;
  const auto ranges = rangesOf(node);
  if (!ranges) return Dims(shape->size());
  for (const SliceRange& range : *ranges) {
    (*shape)[range.axis] = extentOf(range, (*shape)[range.axis]).count;
  }
  return shape;
}

MaybeShape shapeOfGather(const Node& node) {
  const auto axis = axisOf(node);
  const Dims* indices = node.input(1)->shape();
  if (!axis || indices == nullptr) return std::nullopt;
  Dims shape = *node.input(0)->shape();
  shape.insert(shape.erase(shape.begin() + *axis), indices->begin(), indices->end());
  return shape;
}

MaybeShape shapeOfExpand(const Node& node) {
  const MaybeShape target = shapeIn(node.input(1));
  const Dims* input = node.input(0)->shape();
  return target && input != nullptr ? MaybeShape(broadcastShapes(*input, *target)) : std::nullopt;
}

MaybeShape shapeOfTile(const Node& node) {
  MaybeShape shape = shapeOf(node.input(0));
  const MaybeShape repeats = shapeIn(node.input(1));
  if (!shape || !repeats || repeats->size() != shape->size()) return std::nullopt;
  std::ranges::transform(*shape, *repeats, shape->begin(), std::multiplies());
  return shape;
}

MaybeShape shapeOfPad(const Node& node) {
  MaybeShape shape = shapeOf(node.input(0));
  if (!shape) return std::nullopt;
  const size_t rank = shape->size();
  const Dims pads = padsOf(node).value_or(Dims(2 * rank));
  for (size_t i = 0; i < rank; ++i) (*shape)[i] = (*shape)[i] + pads[i] + pads[i + rank];
  return shape;
}

MaybeShape shapeOfRange(const Node& node) {
  const auto start = contentsOf(node.input(0));
  const auto limit = contentsOf(node.input(1));
  const Dim step = intOf(node.input(2)).value_or(0);
  if (!start || !limit || start->size() != 1 || limit->size() != 1) return Dims(1);
  const Dim sign = step.isPositive() ? 1 : -1;
  const Dim span = max((limit->front() - start->front()) * sign, 0);
  return Dims{floorDiv(span + (step * sign) - 1, step * sign)};
}

MaybeShape shapeOfShape(const Node& node) {
  const MaybeShape dims = dimensionsReadBy(node);
  return Dims{dims ? Dim(std::ssize(*dims)) : Dim()};
}

/// The sizes of a Split's parts along an axis of size `total`.
Dims partsOfSplit(const Node& node, Dim total) {
  const auto count = static_cast<int64_t>(node.outputCount());
  if (const auto* sizes = node.attribute<Ints>("split")) return {sizes->begin(), sizes->end()};
  if (node.input(1) != nullptr) return shapeIn(node.input(1)).value_or(Dims());
  if (node.findAttribute("num_outputs") == nullptr) return Dims(count, floorDiv(total, count));
  const Dim part = floorDiv(total + (count - 1), count);
  Dims parts(count, part);
  parts.back() = total - (part * (count - 1));
  return parts;
}

void inferSplit(const Node& node, OutputTypes& outputs) {
  std::ranges::fill(outputs, node.input(0)->type);
  const auto axis = axisOf(node);
  Dims parts = axis ? partsOfSplit(node, dimensionOf(node.input(0), *axis)) : Dims();
  if (parts.size() != outputs.size()) parts = Dims(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (axis) {
      (*outputs[i].shape)[*axis] = parts[i];
    } else {
      outputs[i].shape.reset();
    }
  }
}

/// The type of the first output, or nothing for an operator that is not covered.
std::optional<Type> firstOutputOf(const Node& node) {
  using enum Op;
  const Value* x = node.input(0);
  const DType dtype = givesBool(node.op()) ? DType::Bool : dtypeOf(x);
  switch (node.op()) {
    case Identity:
      return x->type;
    case Cast:
      return Type{static_cast<DType>(node.intAttribute("to", 0)), shapeOf(x)};
    case CastLike:
      return Type{dtypeOf(node.input(1)), shapeOf(x)};
    case Where:
      return Type{dtypeOf(node.input(1)), broadcastOfInputs(node)};
    case MatMul:
      return Type{dtype, shapeOfMatMul(shapeOf(x), shapeOf(node.input(1)))};
    case MatMulInteger:
      return Type{DType::Int32, shapeOfMatMul(shapeOf(x), shapeOf(node.input(1)))};
    case Gemm:
      return Type{dtype, shapeOfGemm(node)};
    case Einsum:
      return Type{dtype, shapeOfEinsum(node)};
    case Conv:
      return Type{dtype, shapeOfConv(node, node.input(1))};
    case ConvInteger:
      return Type{DType::Int32, shapeOfConv(node, node.input(1))};
    case QLinearConv:
      return Type{dtypeOf(node.input(7)), shapeOfConv(node, node.input(3))};
    case ConvTranspose:
      return Type{dtype, shapeOfConvTranspose(node)};
    case AveragePool:
    case LpPool:
    case MaxPool:
      return Type{dtype, shapeOfPool(node)};
    case GlobalAveragePool:
    case GlobalLpPool:
    case GlobalMaxPool:
      return Type{dtype, shapeOfGlobalPool(node)};
    case Resize:
    case Upsample:
      return Type{dtype, shapeOfResize(node)};
    case Reshape:
      return Type{dtype, shapeOfReshape(node)};
    case Flatten:
      return Type{dtype, shapeOfFlatten(node)};
    case Squeeze:
      return Type{dtype, reduced(x, axesOf(node), false)};
    case Unsqueeze:
      return Type{dtype, shapeOfUnsqueeze(node)};
    case Transpose:
      return Type{dtype, shapeOfTranspose(node)};
    case Concat:
      return Type{dtype, shapeOfConcat(node)};
    case Slice:
      return Type{dtype, shapeOfSlice(node)};
    case Gather:
      return Type{dtype, shapeOfGather(node)};
    case GatherElements:
      return Type{dtype, shapeOf(node.input(1))};
    case Expand:
      return Type{dtype, shapeOfExpand(node)};
    case Tile:
      return Type{dtype, shapeOfTile(node)};
    case Pad:
      return Type{dtype, shapeOfPad(node)};
    case Range:
      return Type{dtype, shapeOfRange(node)};
    case ArgMax:
    case ArgMin:
      return Type{DType::Int64, shapeOfArgExtreme(node)};
    case PRelu:
      // ONNX Runtime also takes a slope that is larger than the data.
      return Type{dtype, broadcastOfInputs(node)};
    case Shape:
      return Type{DType::Int64, shapeOfShape(node)};
    case Size:
      return Type{DType::Int64, Dims()};
    case ConstantOfShape: {
      const auto* fill = node.attribute<TensorPtr>("value");
      return Type{fill != nullptr ? (*fill)->dtype() : DType::Float, shapeIn(x)};
    }
    default:
      break;
  }
  if (isUnaryElementwise(node.op()) || keepsType(node.op())) return Type{dtype, shapeOf(x)};
  if (isBroadcasting(node.op())) return Type{dtype, broadcastOfInputs(node)};
  if (!isReduction(node.op())) return std::nullopt;
  return Type{dtype, reduced(x, axesOf(node), node.intAttribute("keepdims", 1) != 0)};
}

/// libonnx gives the present keys and values a shape only if their lengths are constants.
bool inferAttentionWithCache(const Node& node, OutputTypes& outputs) {
  const auto hasHeads = [&](size_t i) {
    return node.input(i) != nullptr && node.input(i)->rank() == 4;
  };
  if (outputs.size() != 3 || !std::ranges::all_of(std::array<size_t, 5>{0, 1, 2, 4, 5}, hasHeads))
    return false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Dims shape = *node.input(i)->shape();
    if (i == 0) {
      shape[3] = dimensionOf(node.input(2), 3);
    } else {
      shape[2] = shape[2] + dimensionOf(node.input(3 + i), 2);
    }
    outputs[i] = {node.input(i)->dtype(), std::move(shape)};
  }
  return true;
}

}  // namespace

Dims broadcastShapes(const Dims& a, const Dims& b) {
  const bool firstIsLonger = a.size() >= b.size();
  Dims shape = firstIsLonger ? a : b;
  const Dims& shorter = firstIsLonger ? b : a;
  const auto tail = shape.end() - shorter.size();
  std::transform(tail, shape.end(), shorter.begin(), tail, broadcast);
  return shape;
}

bool alwaysAppends(const Value& part, size_t axis) { return dimensionOf(&part, axis).isPositive(); }

std::optional<Dims> shapeOfMatMul(std::optional<Dims> a, std::optional<Dims> b) {
  if (!a || !b || a->empty() || b->empty()) return std::nullopt;
  Dims matrix;
  if (a->size() > 1) matrix.push_back((*a)[a->size() - 2]);
  if (b->size() > 1) matrix.push_back(b->back());
  a->resize(std::max<size_t>(a->size(), 2) - 2);
  b->resize(std::max<size_t>(b->size(), 2) - 2);
  Dims shape = broadcastShapes(*a, *b);
  shape.insert(shape.end(), matrix.begin(), matrix.end());
  return shape;
}

Dims shapeOfGemm(const Node& gemm) {
  const Value* right = gemm.input(weightIndex(gemm.opName().op));
  return {dimensionOf(gemm.input(0), gemm.intAttribute("transA", 0) != 0 ? 1 : 0),
          dimensionOf(right, gemm.intAttribute("transB", 0) != 0 ? 0 : 1)};
}

bool inferNatively(const Node& node, OutputTypes& outputs) {
  if (node.is(Op::Split)) {
    inferSplit(node, outputs);
    return true;
  }
  if (node.is(Op::Attention)) return inferAttentionWithCache(node, outputs);
  if (outputs.size() != 1 && !node.is(Op::MaxPool)) return false;
  std::optional<Type> first = firstOutputOf(node);
  if (!first) return false;
  if (outputs.size() > 1) outputs[1] = {DType::Int64, first->shape};
  outputs[0] = std::move(*first);
  return true;
}

}  // namespace onnxopt
