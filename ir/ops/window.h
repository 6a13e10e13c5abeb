#pragma once

#include <optional>
#include <vector>

#include "ir/node.h"

// The geometry of operators that work on the spatial axes of [N, C, ...].

namespace onnxopt {

inline constexpr size_t kFirstSpatialAxis = 2;

/// How a convolution or a pool slides, with the defaults filled in. Lists have an entry for each
/// spatial axis.
struct Window {
  /// The kernel's sizes. One that comes from a weight of unknown shape is unknown.
  Dims kernel;
  Ints strides;
  Ints dilations;
  /// All beginnings, then all ends. They do not count if `padsAutomatically`.
  Ints pads;
  /// What a ConvTranspose adds at the ends of its result.
  Ints outputPadding;
  /// Whether the padding follows from the sizes: by SAME_UPPER or SAME_LOWER, or by an
  /// output_shape.
  bool padsAutomatically = false;
  /// Whether a pool also takes a last window that hangs over the end.
  bool roundsUp = false;
  int64_t groups = 1;

  size_t rank() const { return kernel.size(); }
  /// The span that the dilated kernel covers.
  Dim extent(size_t axis) const { return (dilations[axis] * (kernel[axis] - 1)) + 1; }
  /// The padding of both sides of `axis` together.
  Dim padding(size_t axis) const { return Dim(pads[axis]) + pads[axis + rank()]; }

  bool isPadded() const;
  bool isStrided() const;
  bool isDilated() const;
  /// Whether each result reads only the position that it is at.
  bool isPointwise() const;
};

/// Of a Conv, ConvInteger, QLinearConv, ConvTranspose, MaxPool, AveragePool or LpPool. Absent if
/// nothing gives the number of spatial axes, or the attributes contradict each other.
std::optional<Window> windowOf(const Node& node);

/// Whether a Resize or Upsample only picks elements, and leaves the batch and the channels alone.
bool picksNearestPixels(const Node& resize);

/// How often such a node repeats each element along every spatial axis, if that is all it does.
std::optional<int64_t> repetitionsOf(const Node& resize);

}  // namespace onnxopt
