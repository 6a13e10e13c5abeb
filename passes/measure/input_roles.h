#pragma once

#include <map>
#include <optional>

#include "ir/value.h"

namespace onnxopt {

/// What a graph input is for, judged by its name and its nearest readers.
struct InputRole {
  enum class Kind : uint8_t { Plain, Mask, Positions, Lengths, Factor };
  Kind kind = Kind::Plain;
  /// The rows of the smallest table that it indexes.
  std::optional<int64_t> rows = {};
  /// The sizes that weights require of its axes. Axis -1 is the last.
  std::map<int64_t, int64_t> requiredSizes = {};
  /// The constant that an integer is tested for equality with, such as a sampling rate.
  std::optional<int64_t> testedFor = {};
  /// A learned vector, whose elements are far below 1.
  bool isEmbedding = false;
};

/// O(1): it looks at a bounded number of readers.
InputRole roleOf(const Value& input);

/// Whether `name` contains `word`, which is in lower case, in any case.
bool mentions(std::string_view name, std::string_view word);

/// Whether an input of this name is about a KV cache.
bool isCacheName(std::string_view name);

}  // namespace onnxopt
