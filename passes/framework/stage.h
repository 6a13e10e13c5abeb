#pragma once

#include <cstdint>

namespace onnxopt {

/// The phases of a run, in order. What a late stage builds meets only rules that cannot undo it.
enum class Stage : uint8_t {
  /// Edits that the user asks for, on the graph as it was exported.
  Surgery,
  /// Local rewrites towards the fewest and plainest nodes.
  Canonicalize,
  /// Changes to which slices of a tensor are computed, and when.
  Restructure,
  /// Choices of operator and element type for the consumer.
  Lower,
  /// Last touches, on freshly inferred types, after which no rule runs.
  Finish,
};

}  // namespace onnxopt
