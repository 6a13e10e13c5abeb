#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <span>

namespace onnxopt::precision {

enum class Side : uint8_t { Float, Half, Either };

/// The vertices that make and read one value. It takes a Cast unless all are on one side.
using Net = absl::InlinedVector<uint32_t, 4>;

/// Puts each vertex that is Either on a side, so that the fewest nets have both. Where it makes no
/// difference, the side is Float.
void cutFewestNets(std::span<Side> sides, std::span<const Net> nets);

}  // namespace onnxopt::precision
