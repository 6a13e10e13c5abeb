#include "ir/ops/operands.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "ir/structure.h"

namespace onnxopt {
namespace {

/// Exporters write "to the end" as a number near the limits of int64, which no dimension reaches.
constexpr int64_t kBeyondAnyDimension = int64_t{1} << 61;

Ints allAxes(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::optional<Ints> unitAxesOf(const Dims& shape) {
  Ints axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) {
      axes.push_back(static_cast<int64_t>(i));
    } else if (!shape[i].isConstant() && shape[i].lowerBound() <= 1) {
      return std::nullopt;
    }
  }
  return axes;
}

/// A list that may hold symbols, from an attribute or from an input.
std::optional<Dims> dimsOperand(const Node& node, std::string_view attribute, size_t input) {
  if (const auto* values = node.attribute<Ints>(attribute))
    return Dims(values->begin(), values->end());
  return contentsOf(node.input(input));
}

/// Resolves a negative `index`, and clamps it to `low` and `high`.
Dim clampIndex(Dim index, Dim dimension, Dim low, Dim high) {
  if (index.lowerBound() >= kBeyondAnyDimension) return high;
  if (index.upperBound() <= -kBeyondAnyDimension) return low;
  if (index.isNonNegative()) return min(index, high);
  return index.upperBound() < 0 ? max(index + dimension, low) : Dim();
}

bool isTrainingDropout(const Node& node) {
  return node.opName().op == Op::Dropout && node.input(2) != nullptr && intOf(node.input(2)) != 0;
}

bool isDeterministicItself(const Node& node) {
  if (node.is(Op::Opaque)) return isMachineLearningOperator(node) && !node.isPinned();
  if (node.is(Op::Dropout) && node.model().opset() < 7) return node.intAttribute("is_test", 0) != 0;
  return !isRandom(node.op()) && !isTrainingDropout(node);
}

}  // namespace

std::optional<Dims> contentsOf(const Value* value) {
  if (value == nullptr) return std::nullopt;
  if (value->contents != nullptr) return *value->contents;
  if (!isInteger(value->dtype()) && value->dtype() != DType::Bool) return std::nullopt;
  if (value->shape() == nullptr || !std::ranges::all_of(*value->shape(), &Dim::isConstant)) {
    return std::nullopt;
  }
  const std::optional<int64_t> count = product(*value->shape()).constant();
  if (!count || *count < 0 || *count > kMostContents) return std::nullopt;
  if (const TensorPtr& tensor = value->constant()) {
    if (tensor->dtype() == DType::Int64 && !tensor->isMissing()) {
      const std::optional<Bytes> bytes = tensor->bytes();
      return Dims(bytes->as<int64_t>().begin(), bytes->as<int64_t>().end());
    }
    if (const auto values = tensor->toInts()) return Dims(values->begin(), values->end());
  }
  return Dims(*count);
}

std::optional<Ints> intsOf(const Value* value) {
  if (value == nullptr) return std::nullopt;
  if (value->constant() != nullptr) return value->constant()->toInts();
  return value->contents != nullptr ? constantsOf(*value->contents) : std::nullopt;
}

std::optional<int64_t> intOf(const Value* value) {
  const auto contents = contentsOf(value);
  return contents && contents->size() == 1 ? contents->front().constant() : std::nullopt;
}

std::optional<double> uniformValueOf(const Value* value) {
  if (value == nullptr || value->constant() == nullptr) return std::nullopt;
  return value->constant()->uniformValue();
}

std::optional<double> scalarOf(const Value* value) {
  const bool single =
      value != nullptr && value->constant() != nullptr && value->constant()->elementCount() == 1;
  return single ? value->constant()->uniformValue() : std::nullopt;
}

std::optional<Ints> staticShapeOf(const Value* value) {
  return value != nullptr && value->shape() != nullptr ? constantsOf(*value->shape())
                                                       : std::nullopt;
}

Dim dimensionOf(const Value* value, int64_t axis) {
  if (value == nullptr || value->shape() == nullptr) return {};
  const auto index = normalizeAxis(axis, value->shape()->size());
  return index ? (*value->shape())[*index] : Dim();
}

bool sameShape(const Value* a, const Value* b) {
  return a != nullptr && b != nullptr && a->shape() != nullptr && b->shape() != nullptr &&
         std::ranges::equal(*a->shape(), *b->shape());
}

bool broadcastsInto(const Value* operand, std::span<const Dim> shape) {
  if (operand == nullptr || operand->shape() == nullptr ||
      operand->shape()->size() > shape.size()) {
    return false;
  }
  return std::ranges::equal(
      *operand->shape(), shape.last(operand->shape()->size()), [](Dim own, Dim target) {
        if (own == 1) return true;
        return own.isConstant() ? own == target : broadcast(target, own) == target;
      });
}

std::optional<size_t> normalizeAxis(int64_t axis, size_t rank) {
  const auto limit = static_cast<int64_t>(rank);
  if (axis < -limit || axis >= limit) return std::nullopt;
  return axis < 0 ? axis + limit : axis;
}

std::optional<Ints> normalizeAxes(std::span<const int64_t> axes, size_t rank) {
  Ints result;
  result.reserve(axes.size());
  absl::InlinedVector<bool, 8> seen(rank);
  for (const int64_t axis : axes) {
    const auto index = normalizeAxis(axis, rank);
    if (!index || std::exchange(seen[*index], true)) return std::nullopt;
    result.push_back(static_cast<int64_t>(*index));
  }
  return result;
}

int64_t givenAxis(const Node& node) {
  return node.intAttribute("axis", defaultAxis(node.opName().op, node.model().opset()));
}

std::optional<size_t> axisOf(const Node& node) {
  if (node.input(0) == nullptr || node.input(0)->shape() == nullptr) return std::nullopt;
  const auto axis = takesAxisAsOperand(node.op()) ? intOf(node.input(1)) : givenAxis(node);
  return axis ? normalizeAxis(*axis, node.input(0)->shape()->size()) : std::nullopt;
}

std::optional<Ints> listOperand(const Node& node, std::string_view attribute, size_t input) {
  if (const auto* values = node.attribute<Ints>(attribute)) return *values;
  return node.input(input) != nullptr ? intsOf(node.input(input)) : Ints();
}

std::optional<Ints> permutationOf(const Node& transpose) {
  const std::optional<size_t> rank = transpose.input(0)->rank();
  if (const auto* given = transpose.attribute<Ints>("perm")) {
    const bool valid = rank.value_or(given->size()) == given->size() &&
                       normalizeAxes(*given, given->size()) == *given;
    return valid ? std::optional(*given) : std::nullopt;
  }
  if (!rank) return std::nullopt;
  Ints reversed = allAxes(*rank);
  std::ranges::reverse(reversed);
  return reversed;
}

std::optional<Ints> axesOf(const Node& node) {
  const Dims* shape = node.input(0)->shape();
  const std::optional<Ints> given = listOperand(node, "axes", 1);
  if (shape == nullptr || !given) return std::nullopt;
  if (given->empty() && node.is(Op::Squeeze)) {
    // Runtimes disagree on a list that is present and empty.
    const bool present = node.input(1) != nullptr || node.findAttribute("axes") != nullptr;
    return present ? std::nullopt : unitAxesOf(*shape);
  }
  if (given->empty() && isReduction(node.op()) &&
      node.intAttribute("noop_with_empty_axes", 0) == 0) {
    return allAxes(shape->size());
  }
  auto axes = normalizeAxes(*given, shape->size() + (node.is(Op::Unsqueeze) ? given->size() : 0));
  if (axes) std::ranges::sort(*axes);
  return axes;
}

std::optional<std::vector<SliceRange>> rangesOf(const Node& slice) {
  const std::optional<size_t> rank = slice.input(0)->rank();
  const auto starts = dimsOperand(slice, "starts", 1);
  const auto ends = dimsOperand(slice, "ends", 2);
  auto axes = listOperand(slice, "axes", 3);
  auto steps = listOperand(slice, "steps", 4);
  if (!rank || !starts || !ends || !axes || !steps) return std::nullopt;
  const size_t count = starts->size();
  axes = normalizeAxes(axes->empty() ? allAxes(count) : *axes, *rank);
  if (steps->empty()) steps->assign(count, 1);
  if (!axes || axes->size() != count || ends->size() != count || steps->size() != count) {
    return std::nullopt;
  }
  std::vector<SliceRange> ranges;
  for (size_t i = 0; i < count; ++i) {
    const int64_t step = (*steps)[i];
    if (step == 0 || step == std::numeric_limits<int64_t>::min()) return std::nullopt;
    ranges.push_back({static_cast<size_t>((*axes)[i]), (*starts)[i], (*ends)[i], step});
  }
  return ranges;
}

SliceExtent extentOf(const SliceRange& range, Dim dimension) {
  if (range.step > 0) {
    const Dim first = clampIndex(range.start, dimension, 0, dimension);
    const Dim end = clampIndex(range.end, dimension, 0, dimension);
    return {first, floorDiv(max(end - first, 0) + (range.step - 1), range.step)};
  }
  const Dim first = clampIndex(range.start, dimension, 0, dimension - 1);
  // Going backwards, ONNX Runtime reads the largest integer as "to the beginning", unlike the spec.
  if (range.end == std::numeric_limits<int32_t>::max() ||
      range.end == std::numeric_limits<int64_t>::max()) {
    return {first, Dim()};
  }
  const Dim end = clampIndex(range.end, dimension, -1, dimension - 1);
  const Dim span = min(max(first - end, 0), dimension);
  return {first, floorDiv(span + (-range.step - 1), -range.step)};
}

std::optional<Dims> padsOf(const Node& pad) {
  const std::optional<size_t> rank = pad.input(0)->rank();
  const auto given = dimsOperand(pad, "pads", 1);
  auto axes = listOperand(pad, "axes", 3);
  if (!rank || !given || !axes) return std::nullopt;
  axes = pad.input(3) == nullptr ? allAxes(*rank) : normalizeAxes(*axes, *rank);
  if (!axes || given->size() != 2 * axes->size()) return std::nullopt;
  Dims pads(2 * *rank, 0);
  for (size_t i = 0; i < axes->size(); ++i) {
    pads[(*axes)[i]] = (*given)[i];
    pads[(*axes)[i] + *rank] = (*given)[i + axes->size()];
  }
  return pads;
}

std::optional<std::vector<double>> scalesOf(const Node& resize) {
  if (const auto* scales = resize.attribute<std::vector<float>>("scales")) {
    return std::vector<double>(scales->begin(), scales->end());
  }
  const Value* scales = resize.input(resize.is(Op::Resize) && resize.model().opset() >= 11 ? 2 : 1);
  if (scales == nullptr || scales->constant() == nullptr) return std::nullopt;
  return scales->constant()->toDoubles();
}

bool readsNoElements(const Use& use) {
  const Node& node = use.user();
  return node.is(Op::Shape) || node.is(Op::Size) || (node.is(Op::CastLike) && use.index() == 1);
}

std::optional<size_t> resizeEntryOf(const Node& resize, size_t axis) {
  const Ints* axes = resize.attribute<Ints>("axes");
  if (axes == nullptr) return axis;
  const auto found = std::ranges::find_if(
      *axes, [&](int64_t each) { return normalizeAxis(each, *resize.input(0)->rank()) == axis; });
  return found != axes->end() ? std::optional<size_t>(found - axes->begin()) : std::nullopt;
}

bool isMachineLearningOperator(const Node& node) {
  constexpr int64_t kNewestVersion = 5;
  const OpName& name = node.opName();
  const Model& model = node.model();
  return name.domain == "ai.onnx.ml" &&
         model.opset(name.domain).value_or(INT64_MAX) <= kNewestVersion &&
         std::ranges::count(model.functions, &name, &Function::name) == 0;
}

bool isDeterministic(const Node& node) {
  return isDeterministicItself(node) && !holdsNode(node, std::not_fn(isDeterministicItself));
}

}  // namespace onnxopt
