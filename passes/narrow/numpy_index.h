#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "passes/narrow/cut.h"

namespace onnxopt::narrow {

struct Ellipsis {};
/// One entry of a basic index: a position, which removes its axis, a slice, or `...`.
using IndexEntry = std::variant<int64_t, Cut::Bounds, Ellipsis>;

/// Reads ":,-1:" or "[..., 0]". Throws UsageError with the cause, as a phrase.
std::vector<IndexEntry> parseIndex(std::string_view text);

}  // namespace onnxopt::narrow
