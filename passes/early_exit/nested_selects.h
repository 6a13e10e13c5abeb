#pragma once

#include <cstddef>

#include "ir/graph.h"

namespace onnxopt::early_exit {

/// Rewrites nested selects in which some condition saves `leastFlops` to use a running flag:
///
///     Where(s1, a, Where(s2, b, c)) -> Where(Or(s1, s2), Where(s1, a, b), c)
///
/// Both are exact. Only the second shows that c is not needed when some rows have s1 and the rest
/// s2. Needs a sorted graph with inferred types, and leaves it unsorted. Returns how many it
/// rewrote.
size_t unnestSelects(Graph& graph, double leastFlops);

}  // namespace onnxopt::early_exit
