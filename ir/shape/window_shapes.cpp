#include "ir/shape/window_shapes.h"

#include <algorithm>
#include <cmath>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/ops/window.h"

namespace onnxopt {
namespace {

Dim ceilDiv(Dim a, Dim b) { return floorDiv(a + b - 1, b); }

/// The input's shape with each spatial dimension passed through `transform(axis, dimension)`.
template <typename Transform>
std::optional<Dims> mapSpatialAxes(const Node& node, Dim channels, Transform transform) {
  const Dims* input = node.input(0)->shape();
  if (input == nullptr || input->size() < kFirstSpatialAxis) return std::nullopt;
  Dims shape = *input;
  shape[1] = channels;
  for (size_t axis = kFirstSpatialAxis; axis < shape.size(); ++axis) {
    shape[axis] = transform(axis, shape[axis]);
  }
  return shape;
}

/// mapSpatialAxes, with `transform(window, spatial axis, dimension)`.
template <typename Transform>
std::optional<Dims> slideWindow(const Node& node, Dim channels, Transform transform) {
  const std::optional<Window> window = windowOf(node);
  return mapSpatialAxes(node, channels, [&](size_t axis, Dim size) {
    return window ? transform(*window, axis - kFirstSpatialAxis, size) : Dim();
  });
}

/// floor(dimension * scale), where the precision of the product cannot matter.
Dim scaled(Dim dimension, double scale) {
  constexpr double kLargestScale = 1024;
  if (std::isnan(scale) || scale <= 0 || scale > kLargestScale) return {};
  if (scale == std::floor(scale)) return dimension * static_cast<int64_t>(scale);
  constexpr int64_t kExactInFloat = 1 << 20;
  if (dimension.upperBound() > kExactInFloat || !dimension.isConstant()) return {};
  const double exact = static_cast<double>(dimension.offset()) * scale;
  const auto size = static_cast<int64_t>(exact);
  return size == static_cast<int64_t>(static_cast<float>(exact)) ? Dim(size) : Dim();
}

}  // namespace

std::optional<Dims> shapeOfConv(const Node& conv, const Value* weights) {
  return slideWindow(conv, dimensionOf(weights, 0), [](const Window& window, size_t i, Dim size) {
    if (window.padsAutomatically) return ceilDiv(size, window.strides[i]);
    const Dim slack = size + window.padding(i) - window.extent(i);
    return slack.upperBound() < 0 ? Dim() : floorDiv(slack, window.strides[i]) + 1;
  });
}

std::optional<Dims> shapeOfConvTranspose(const Node& conv) {
  const Dim channels = dimensionOf(conv.input(1), 1) * conv.intAttribute("group", 1);
  return slideWindow(conv, channels, [](const Window& window, size_t i, Dim size) {
    if (window.padsAutomatically) return Dim();
    return (window.strides[i] * (size - 1)) + window.outputPadding[i] + window.extent(i) -
           window.padding(i);
  });
}

std::optional<Dims> shapeOfPool(const Node& pool) {
  // Only the cases on which the specification, over its versions, and ONNX Runtime all agree.
  const auto sizeAfter = [](const Window& window, size_t i, Dim size) {
    const Dim stride = window.strides[i];
    if (window.padsAutomatically)
      return window.dilations[i] != 1 || window.roundsUp ? Dim() : ceilDiv(size, stride);
    const Dim growth = window.padding(i) - window.extent(i);
    // They round a negative slack differently. Only in an empty batch may an axis be empty.
    if (size == 0) return Dim();
    const Dim leastSlack = std::max<int64_t>(size.lowerBound(), 1) + growth;
    if (!leastSlack.isNonNegative() && stride != 1) return Dim();
    if (!window.roundsUp) return floorDiv(size + growth, stride) + 1;
    const Dim steps = ceilDiv(size + growth, stride);
    const bool lastStartsInside = provablyLessEqual((steps * stride) + 1, size);
    return lastStartsInside ? steps + 1 : Dim();
  };
  return slideWindow(pool, dimensionOf(pool.input(0), 1), sizeAfter);
}

Dims nonZeroRequirementsOfPool(const Node& pool) {
  const Dims* shape = pool.input(0)->shape();
  if (shape == nullptr || shape->size() <= kFirstSpatialAxis || !shape->front().isPositive())
    return {};
  return {shape->begin() + kFirstSpatialAxis, shape->end()};
}

std::optional<Dims> shapeOfGlobalPool(const Node& pool) {
  return mapSpatialAxes(pool, dimensionOf(pool.input(0), 1), [](size_t, Dim) { return Dim(1); });
}

std::optional<Dims> shapeOfResize(const Node& resize) {
  const Dims* input = resize.input(0)->shape();
  if (input == nullptr) return std::nullopt;
  const size_t rank = input->size();
  if (resize.findAttribute("axes") != nullptr ||
      resize.stringAttribute("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return Dims(rank);
  }
  if (auto sizes = contentsOf(resize.input(3)); sizes && sizes->size() == rank) return sizes;
  Dims shape(rank);
  const auto scales = scalesOf(resize);
  const bool crops =
      resize.stringAttribute("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  if (scales && scales->size() == rank && !crops) {
    std::ranges::transform(*input, *scales, shape.begin(), scaled);
  }
  return shape;
}

}  // namespace onnxopt
