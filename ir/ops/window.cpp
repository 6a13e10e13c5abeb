#include "ir/ops/window.h"

#include <algorithm>
#include <cmath>

#include "ir/model.h"
#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

bool isAll(const Ints& values, int64_t expected) {
  return std::ranges::all_of(values, [&](int64_t value) { return value == expected; });
}

std::optional<size_t> spatialRankOf(const Node& node, const Value* weight) {
  for (const Value* value : {static_cast<const Value*>(node.input(0)), weight}) {
    if (value == nullptr || !value->rank()) continue;
    return value->rank() >= kFirstSpatialAxis ? std::optional(*value->rank() - kFirstSpatialAxis)
                                              : std::nullopt;
  }
  const auto* kernel = node.attribute<Ints>("kernel_shape");
  return kernel != nullptr ? std::optional(kernel->size()) : std::nullopt;
}

/// By how much a Resize enlarges `axis`, if that is a small whole number.
std::optional<int64_t> wholeScaleOf(const Node& resize, size_t axis) {
  constexpr int64_t kLargestScale = 64;
  double scale = 0;
  if (const auto scales = scalesOf(resize); scales && !scales->empty()) {
    scale = axis < scales->size() ? (*scales)[axis] : 0;
  } else if (resize.stringAttribute("keep_aspect_ratio_policy", "stretch") == "stretch") {
    const Dim ratio =
        exactDiv(dimensionOf(resize.output(), axis), dimensionOf(resize.input(0), axis));
    scale = static_cast<double>(ratio.constant().value_or(0));
  }
  const bool isWhole = scale >= 1 && scale <= kLargestScale && scale == std::floor(scale);
  return isWhole ? std::optional(static_cast<int64_t>(scale)) : std::nullopt;
}

}  // namespace

bool Window::isPadded() const { return padsAutomatically || !isAll(pads, 0); }
bool Window::isStrided() const { return !isAll(strides, 1); }
bool Window::isDilated() const { return !isAll(dilations, 1); }

bool Window::isPointwise() const {
  return std::ranges::all_of(kernel, [](Dim size) { return size == 1; }) && !isStrided() &&
         isAll(pads, 0);
}

std::optional<Window> windowOf(const Node& node) {
  const Op op = node.opName().op;  // That of a pinned node too.
  const Value* weight = isLayer(op) ? node.input(weightIndex(op)) : nullptr;
  const auto rank = spatialRankOf(node, weight);
  if (!rank) return std::nullopt;
  bool isWellFormed = true;
  const auto list = [&](std::string_view name, size_t length, int64_t fallback) {
    const auto* given = node.attribute<Ints>(name);
    isWellFormed &= given == nullptr || given->size() == length;
    return given != nullptr && isWellFormed ? *given : Ints(length, fallback);
  };
  const std::string_view autoPad = node.stringAttribute("auto_pad", "NOTSET");
  Window window{.kernel = {},
                .strides = list("strides", *rank, 1),
                .dilations = list("dilations", *rank, 1),
                .pads = list("pads", 2 * *rank, 0),
                .outputPadding = list("output_padding", *rank, 0),
                .padsAutomatically =
                    autoPad.starts_with("SAME") || node.findAttribute("output_shape") != nullptr,
                .roundsUp = node.intAttribute("ceil_mode", 0) != 0,
                .groups = node.intAttribute("group", 1)};
  for (const int64_t size : list("kernel_shape", *rank, -1)) {
    const auto axis = static_cast<int64_t>(kFirstSpatialAxis + window.kernel.size());
    window.kernel.push_back(size >= 0 ? Dim(size) : dimensionOf(weight, axis));
  }
  const bool overhangs = !isAll(window.pads, 0) || window.roundsUp;
  if (!isWellFormed || (autoPad == "VALID" && overhangs)) return std::nullopt;
  return window;
}

bool picksNearestPixels(const Node& resize) {
  if ((!resize.is(Op::Resize) && !resize.is(Op::Upsample)) || resize.output() == nullptr ||
      resize.stringAttribute("mode", "nearest") != "nearest" ||
      resize.stringAttribute("coordinate_transformation_mode", "").starts_with("tf_") ||
      resize.findAttribute("axes") != nullptr || resize.input(0)->rank() <= kFirstSpatialAxis) {
    return false;
  }
  return wholeScaleOf(resize, 0) == 1 && wholeScaleOf(resize, 1) == 1;
}

std::optional<int64_t> repetitionsOf(const Node& resize) {
  if (!picksNearestPixels(resize)) return std::nullopt;
  const auto count = wholeScaleOf(resize, kFirstSpatialAxis);
  for (size_t axis = kFirstSpatialAxis; axis < *resize.input(0)->rank(); ++axis) {
    if (wholeScaleOf(resize, axis) != count) return std::nullopt;
  }
  if (resize.model().opset() < 11) return count;
  const std::string_view mapping =
      resize.stringAttribute("coordinate_transformation_mode", "half_pixel");
  const std::string_view rounding = resize.stringAttribute("nearest_mode", "round_prefer_floor");
  const bool repeats = mapping == "asymmetric"
                           ? rounding == "floor"
                           : mapping.ends_with("half_pixel") && rounding.starts_with("round_");
  return repeats ? count : std::nullopt;
}

}  // namespace onnxopt
