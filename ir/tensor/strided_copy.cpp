#include "ir/tensor/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "ir/tensor/parallel.h"

namespace onnxopt {
namespace {

/// The side of a block. Two blocks of 8-byte elements fit the first-level cache.
constexpr int64_t kBlock = 32;

struct Axis {
  int64_t size = 1;
  int64_t sourceStride = 1;
  int64_t targetStride = 1;
};

/// The same walk with the fewest axes, of which there is at least one. Innermost first.
std::vector<Axis> coalesce(const std::vector<StridedAxis>& axes) {
  std::vector<Axis> merged;
  int64_t targetStride = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    const StridedAxis& axis = axes[i];
    if (axis.size == 1) continue;
    if (!merged.empty() && axis.stride == merged.back().size * merged.back().sourceStride) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back({axis.size, axis.stride, targetStride});
    }
    targetStride *= axis.size;
  }
  if (merged.empty()) merged.emplace_back();
  return merged;
}

template <int64_t kWidth>
void copyRow(const char* source, const Axis& row, char* target) {
  if (row.sourceStride == 1) {
    std::memcpy(target, source, row.size * kWidth);
    return;
  }
  for (int64_t i = 0; i < row.size; ++i) {
    std::memcpy(target + (i * kWidth), source + (i * row.sourceStride * kWidth), kWidth);
  }
}

/// Writes `height` rows, which lie side by side in the source. Each block passes through a buffer,
/// because lines that are a power of two apart would evict each other from the cache.
template <int64_t kWidth>
void transposeBand(const char* source, const Axis& row, int64_t height, int64_t targetStride,
                   char* target) {
  constexpr int64_t kLine = kBlock * kWidth;
  std::array<char, kBlock * kLine> block;
  for (int64_t start = 0; start < row.size; start += kBlock) {
    const int64_t length = std::min(kBlock, row.size - start);
    for (int64_t i = 0; i < length; ++i) {
      const char* from = source + ((start + i) * row.sourceStride * kWidth);
      if (height == kBlock) {  // A constant size compiles to a few vector moves.
        std::memcpy(&block[i * kLine], from, kLine);
      } else {
        std::memcpy(&block[i * kLine], from, height * kWidth);
      }
    }
    for (int64_t j = 0; j < height; ++j) {
      char* to = target + (((j * targetStride) + start) * kWidth);
#pragma GCC unroll 8
      for (int64_t i = 0; i < length; ++i) {
        std::memcpy(to + (i * kWidth), &block[(i * kLine) + (j * kWidth)], kWidth);
      }
    }
  }
}

template <int64_t kWidth>
void copy(const char* source, std::vector<Axis> outer, char* target, unsigned threads) {
  const int64_t bytes = outer.back().size * outer.back().targetStride * kWidth;
  const Axis row = outer.front();
  outer.erase(outer.begin());

  // Where another axis than the row is contiguous in the source, a job takes a band of rows.
  const auto contiguous = std::ranges::find(outer, 1, &Axis::sourceStride);
  const bool transposing = row.sourceStride > 1 && contiguous != outer.end();
  Axis across;
  if (transposing) {
    across = *contiguous;
    outer.erase(contiguous);
  }
  const int64_t bands = (across.size + kBlock - 1) / kBlock;
  int64_t jobs = bands;
  for (const Axis& axis : outer) jobs *= axis.size;

  inParallel(jobs, bytes, threads, [&](int64_t begin, int64_t end) {
    for (int64_t job = begin; job < end; ++job) {
      const int64_t top = job % bands * kBlock;
      const char* from = source + (top * kWidth);
      char* to = target + (top * across.targetStride * kWidth);
      int64_t rest = job / bands;
      for (const Axis& axis : outer) {
        from += rest % axis.size * axis.sourceStride * kWidth;
        to += rest % axis.size * axis.targetStride * kWidth;
        rest /= axis.size;
      }
      if (transposing) {
        transposeBand<kWidth>(from, row, std::min(kBlock, across.size - top), across.targetStride,
                              to);
      } else {
        copyRow<kWidth>(from, row, to);
      }
    }
  });
}

}  // namespace

void copyStrided(const char* source, const std::vector<StridedAxis>& axes, size_t width,
                 char* target, unsigned threads) {
  const auto copier = width == 1   ? copy<1>
                      : width == 2 ? copy<2>
                      : width == 4 ? copy<4>
                      : width == 8 ? copy<8>
                                   : copy<16>;
  copier(source, coalesce(axes), target, threads);
}

}  // namespace onnxopt
