#pragma once

#include <cstdint>
#include <vector>

namespace onnxopt {

/// One axis of a walk over an array: how many positions it has, and how many elements lie between
/// two of them. A stride may be zero or negative.
struct StridedAxis {
  int64_t size;
  int64_t stride;
};

/// Writes the elements that the walk from `source` meets to `target`, in row-major order. No axis
/// may be empty. `width` is 1, 2, 4, 8 or 16 bytes, and `threads` is 0 for all cores.
void copyStrided(const char* source, const std::vector<StridedAxis>& axes, size_t width,
                 char* target, unsigned threads);

}  // namespace onnxopt
