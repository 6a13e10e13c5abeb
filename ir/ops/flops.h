#pragma once

#include "ir/graph.h"

namespace onnxopt {

/// The size that estimates give a dimension that is not constant.
inline constexpr double kAssumedDimension = 32;

/// An estimate of a node's arithmetic from its inferred shapes: two per multiply-add in products,
/// convolutions and recurrences, one per element that a pool visits, one per element elsewhere, and
/// none for shape work. An If costs what its dearer branch does, and a Loop or Scan one trip.
double estimateFlops(const Node& node, double assumedDimension = kAssumedDimension);
double estimateFlops(const Graph& graph, double assumedDimension = kAssumedDimension);

}  // namespace onnxopt
