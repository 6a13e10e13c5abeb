#include "passes/surgery/picture_sizes.h"

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt::surgery {
namespace {

Dim elementsAfter(const Dims& shape, size_t axis) {
  return product(std::span(shape).subspan(axis + 1));
}

/// The innermost axis of `shape` that, with the axes after it, spans a multiple of `elements`.
std::optional<size_t> axisSpanning(const Dims& shape, Dim elements) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (exactDiv(shape[axis] * elementsAfter(shape, axis), elements).isKnown()) return axis;
  }
  return std::nullopt;
}

}  // namespace

PictureSizes::PictureSizes(const Graph& graph) {
  const auto keep = [&](const Value* value) {
    if (value != nullptr) old_[value] = {value->type.shape, contentsOf(value)};
  };
  std::ranges::for_each(graph.inputs(), keep);
  for (const Node& node : graph.nodes()) std::ranges::for_each(node.outputs(), keep);
}

void PictureSizes::noteNewType(const Value& value) {
  if (isResized(value) && (featureMaps_.empty() || !sameShape(featureMaps_.back(), &value)))
    featureMaps_.push_back(&value);
}

const Dims* PictureSizes::oldShapeOf(const Value& value) const {
  const auto found = old_.find(&value);
  if (found == old_.end()) return value.shape();
  return found->second.shape ? &*found->second.shape : nullptr;
}

bool PictureSizes::isResized(const Value& value, size_t axis) const {
  const Dims* old = oldShapeOf(value);
  if (old == nullptr || old->size() != value.rank()) return false;
  const Dim size = (*value.shape())[axis];
  // A size that was dynamic before, such as a number of detections, needs no repair.
  return size != (*old)[axis] && ((*old)[axis].isConstant() || merged_.contains(size));
}

bool PictureSizes::isResized(const Value& value) const {
  for (size_t axis = 0; axis < value.rank().value_or(0); ++axis) {
    if (isResized(value, axis)) return true;
  }
  return false;
}

bool PictureSizes::hasOldContents(const Value& list) const {
  const std::optional<Dims> contents = contentsOf(&list);
  const auto found = old_.find(&list);
  return contents && (found == old_.end() || found->second.contents == contents);
}

PictureSizes::Factors PictureSizes::factorsOf(const Value& value, size_t axis) const {
  const Dim size = (*value.shape())[axis];
  if (const auto found = merged_.find(size); found != merged_.end()) return found->second;
  return {{.oldStep = 1, .oldSize = (*oldShapeOf(value))[axis].offset(), .size = size}};
}

std::optional<Dims> PictureSizes::shapeAfterReshape(const Value& operand, const Value& result) {
  const Dims* old = oldShapeOf(result);
  if (old == nullptr) return std::nullopt;
  const bool hasUnitAxis = old->size() > 1 && std::count(old->begin() + 1, old->end(), 1) > 0;
  Dims shape = *old;
  std::vector<Factors> placed(shape.size());
  for (size_t source = 0; source < *operand.rank(); ++source) {
    if (!isResized(operand, source)) continue;
    const Factors factors = factorsOf(operand, source);
    if (factors.empty()) return std::nullopt;
    for (Factor factor : factors) {
      const Dim stride = factor.oldStep * elementsAfter(*oldShapeOf(operand), source);
      const std::optional<size_t> axis = axisSpanning(*old, stride * factor.oldSize);
      // An index of size 1 may as well have gone to any axis of that size.
      if (!axis || factor.oldSize == 0 || (factor.oldSize == 1 && hasUnitAxis)) return std::nullopt;
      const Dim inner = elementsAfter(*old, *axis);
      factor.oldStep = exactDiv(stride, inner);
      if (!factor.oldStep.isKnown()) {
        // The index is split into blocks, as for windows or patches. Their size stays.
        const int64_t block = exactDiv(inner, stride).constant().value_or(0);
        if (block <= 0 || factor.oldSize % block != 0) return std::nullopt;
        factor = {1, factor.oldSize / block, floorDiv(factor.size, block)};
      }
      shape[*axis] = exactDiv(shape[*axis], factor.oldSize) * factor.size;
      placed[*axis].push_back(factor);
    }
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].isKnown()) return std::nullopt;
    const Factors& factors = placed[axis];
    if (factors.empty() || (factors.size() == 1 && (*old)[axis].isConstant())) continue;
    const auto [entry, isNew] = merged_.try_emplace(shape[axis], factors);
    if (!isNew && entry->second != factors) entry->second.clear();
  }
  return shape;
}

bool PictureSizes::wasAsLargeAs(const Value& map, const Dims& old,
                                const std::vector<bool>& isSpatial) const {
  if (map.rank() != old.size()) return false;
  for (size_t axis = 0; axis < old.size(); ++axis) {
    if (isSpatial[axis] ? (*oldShapeOf(map))[axis] != old[axis] : isResized(map, axis))
      return false;
  }
  return true;
}

Dims PictureSizes::shapeAfterScaling(const Value& operand, const Dims& old) const {
  if (operand.rank() != old.size() || oldShapeOf(operand) == nullptr) return old;
  const Dims& before = *oldShapeOf(operand);
  std::vector<bool> isSpatial(old.size());
  for (size_t axis = 0; axis < old.size(); ++axis)
    isSpatial[axis] = isResized(operand, axis) || before[axis] != old[axis];
  const auto partner =
      std::find_if(featureMaps_.rbegin(), featureMaps_.rend(),
                   [&](const Value* map) { return wasAsLargeAs(*map, old, isSpatial); });
  Dims shape = old;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim multiple = exactDiv(old[axis], before[axis]);
    if (partner != featureMaps_.rend() && isResized(**partner, axis)) {
      shape[axis] = dimensionOf(*partner, axis);
    } else if (isResized(operand, axis) && multiple.isConstant()) {
      shape[axis] = dimensionOf(&operand, axis) * multiple;
    }
  }
  return shape;
}

}  // namespace onnxopt::surgery
