#include "ir/shape/window_shapes.h"

#include <algorithm>
#include <cmath>

#include "ir/model.h"
#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

constexpr size_t kFirstSpatialAxis = 2;

/// A window's geometry along one spatial axis.
struct Window {
  /// The span that the dilated kernel covers.
  Dim extent;
  Dim stride;
  /// Both sides together.
  Dim padding;
  bool dilated;
  bool samePadding;
};

Dim entryOf(const Node& node, std::string_view name, size_t index, Dim fallback) {
  const auto* values = node.attribute<Ints>(name);
  if (values == nullptr) return fallback;
  return index < values->size() ? Dim((*values)[index]) : Dim();
}

Window windowOf(const Node& node, size_t axis, const Value* weights) {
  const size_t index = axis - kFirstSpatialAxis;
  const size_t spatialRank = node.input(0)->shape()->size() - kFirstSpatialAxis;
  const std::string_view autoPad = node.stringAttribute("auto_pad", "NOTSET");
  const Dim kernel = entryOf(node, "kernel_shape", index, dimensionOf(weights, axis));
  const Dim dilation = entryOf(node, "dilations", index, 1);
  const Dim padding =
      entryOf(node, "pads", index, 0) + entryOf(node, "pads", index + spatialRank, 0);
  return {.extent = (dilation * (kernel - 1)) + 1,
          .stride = entryOf(node, "strides", index, 1),
          .padding = autoPad == "VALID" && padding != 0 ? Dim() : padding,
          .dilated = dilation != 1,
          .samePadding = autoPad.starts_with("SAME")};
}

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
  return mapSpatialAxes(conv, dimensionOf(weights, 0), [&](size_t axis, Dim size) {
    const Window window = windowOf(conv, axis, weights);
    if (window.samePadding) return ceilDiv(size, window.stride);
    const Dim slack = size + window.padding - window.extent;
    return slack.upperBound() < 0 ? Dim() : floorDiv(slack, window.stride) + 1;
  });
}

std::optional<Dims> shapeOfConvTranspose(const Node& conv) {
  const Dim channels = dimensionOf(conv.input(1), 1) * conv.intAttribute("group", 1);
  return mapSpatialAxes(conv, channels, [&](size_t axis, Dim size) {
    const Window window = windowOf(conv, axis, conv.input(1));
    if (window.samePadding || conv.findAttribute("output_shape") != nullptr) return Dim();
    const Dim extra = entryOf(conv, "output_padding", axis - kFirstSpatialAxis, 0);
    return (window.stride * (size - 1)) + extra + window.extent - window.padding;
  });
}

std::optional<Dims> shapeOfPool(const Node& pool) {
  const bool roundsUp = pool.intAttribute("ceil_mode", 0) != 0;
  // Only the cases on which the specification, over its versions, and ONNX Runtime all agree.
  return mapSpatialAxes(pool, dimensionOf(pool.input(0), 1), [&](size_t axis, Dim size) {
    const Window window = windowOf(pool, axis, nullptr);
    if (window.samePadding)
      return window.dilated || roundsUp ? Dim() : ceilDiv(size, window.stride);
    const Dim slack = size + window.padding - window.extent;
    // They round a negative slack differently. Only in an empty batch may an axis be empty.
    if (size == 0) return Dim();
    const Dim leastSlack = std::max<int64_t>(size.lowerBound(), 1) + window.padding - window.extent;
    if (!leastSlack.isNonNegative() && window.stride != 1) return Dim();
    if (!roundsUp) return floorDiv(slack, window.stride) + 1;
    const Dim steps = ceilDiv(slack, window.stride);
    const bool lastStartsInside = provablyLessEqual((steps * window.stride) + 1, size);
    return lastStartsInside && pool.stringAttribute("auto_pad", "NOTSET") == "NOTSET" ? steps + 1
                                                                                      : Dim();
  });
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
