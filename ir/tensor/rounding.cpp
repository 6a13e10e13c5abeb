#include "ir/tensor/rounding.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <mutex>
#include <vector>

#include "ir/tensor/half.h"
#include "ir/tensor/strided_copy.h"

namespace onnxopt {
namespace {

constexpr float kLargestStep = 127;

/// Orders floats by magnitude, with infinity and NaN above all others.
int32_t magnitudeBits(float value) { return std::bit_cast<int32_t>(value) & 0x7FFFFFFF; }
constexpr int32_t kInfinityBits = 0x7F800000;

/// The scale that takes `peak` to the largest step. It has a finite inverse.
float scaleFor(int32_t peak) {
  return std::max(std::bit_cast<float>(peak) / kLargestStep, std::numeric_limits<float>::min());
}

/// Rounds to nearest: beside this addend, the last bit of a float is worth 1.
char toStep(float value) { return static_cast<char>(std::bit_cast<int32_t>(value + 0x1.8p23F)); }

/// Magnitudes by their bits, and in `top` the largest of all elements, finite or not.
struct MagnitudeBits {
  int32_t smallest = kInfinityBits;
  int32_t largest = 0;
  int32_t top = 0;

  void add(int32_t otherSmallest, int32_t otherLargest, int32_t otherTop) {
    smallest = std::min(smallest, otherSmallest);
    largest = std::max(largest, otherLargest);
    top = std::max(top, otherTop);
  }
};

// The inner loops, over `count` elements, are written for the compiler to vectorize. AVX2 has no
// fused multiply-add, so both versions give the same bytes. They take pointers, because clang 22
// fails to emit the constructors that such a function calls.
#ifdef __x86_64__
#define ONNXOPT_VECTORIZED [[gnu::target_clones("avx2", "default")]]
#else
#define ONNXOPT_VECTORIZED
#endif

ONNXOPT_VECTORIZED void addMagnitudes(const float* values, int64_t count, MagnitudeBits& all) {
  int32_t smallest = kInfinityBits;
  int32_t largest = 0;
  int32_t top = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = magnitudeBits(values[i]);
    smallest = std::min(smallest, bits + (bits == 0 ? kInfinityBits : 0));
    largest = std::max(largest, bits & -int32_t{bits < kInfinityBits});
    top = std::max(top, bits);
  }
  all.add(smallest, largest, top);
}

ONNXOPT_VECTORIZED void toSumsAndDifferences(float* upper, float* lower, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float sum = upper[i] + lower[i];
    lower[i] = upper[i] - lower[i];
    upper[i] = sum;
  }
}

ONNXOPT_VECTORIZED void raisePeaks(const float* even, const float* odd, int64_t count,
                                   int32_t* peaks) {
  for (int64_t i = 0; i < count; ++i) {
    // Nested in one expression, the maxima become a choice of addresses, which stays scalar.
    const int32_t single = std::max(magnitudeBits(even[i]), magnitudeBits(odd[i]));
    const int32_t pair = std::max(single, magnitudeBits(even[i] + odd[i]));
    const int32_t before = peaks[i];
    peaks[i] = std::max(before, pair);
  }
}

ONNXOPT_VECTORIZED void scaleToSteps(const float* row, const float* factors, int64_t count,
                                     char* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = toStep(row[i] * factors[i]);
}

/// Returns the row's peak.
ONNXOPT_VECTORIZED int32_t quantizeRow(const float* row, int64_t count, char* out) {
  int32_t peak = 0;
  for (int64_t i = 0; i < count; ++i) peak = std::max(peak, magnitudeBits(row[i]));
  const float inverse = 1 / scaleFor(peak);
  for (int64_t i = 0; i < count; ++i) out[i] = toStep(row[i] * inverse);
  return peak;
}

#undef ONNXOPT_VECTORIZED

/// Absent if a peak is not finite.
std::optional<Quantized> withScales(TensorPtr elements, const std::vector<int32_t>& peaks,
                                    Ints dims) {
  if (std::ranges::max(peaks) >= kInfinityBits) return std::nullopt;
  std::vector<double> scales(peaks.size());
  std::ranges::transform(peaks, scales.begin(), scaleFor);
  return Quantized{std::move(elements), Tensor::fromDoubles(DType::Float, std::move(dims), scales)};
}

/// Uninitialized floats in rows.
class Tile {
 public:
  Tile(int64_t height, int64_t width)
      : height_(height),
        width_(width),
        elements_(std::make_unique_for_overwrite<float[]>(height * width)) {}

  /// The elements of `chunk`, in rows of `width`.
  Tile(const Tensor& tensor, Chunk chunk, int64_t width) : Tile(chunk.count / width, width) {
    readFloats(tensor, chunk.first, all());
  }

  int64_t height() const { return height_; }
  int64_t width() const { return width_; }
  std::span<float> all() const { return {elements_.get(), static_cast<size_t>(height_ * width_)}; }
  std::span<float> row(int64_t index) const { return all().subspan(index * width_, width_); }

  Tile transposed() const {
    Tile result(width_, height_);
    copyStrided(reinterpret_cast<const char*>(elements_.get()), {{width_, 1}, {height_, width_}},
                sizeof(float), reinterpret_cast<char*>(result.elements_.get()), 1);
    return result;
  }

 private:
  int64_t height_;
  int64_t width_;
  std::unique_ptr<float[]> elements_;
};

/// Applies `transform` to the `elements` of the rows from `first` on, which are whole blocks.
void transformSomeRows(std::span<float> elements, int64_t first, int64_t width,
                       const FeatureTransform& transform) {
  const int64_t block = transform.block;
  const auto row = [&](int64_t index) { return elements.subspan(index * width, width); };
  for (int64_t top = 0; top * width < std::ssize(elements); top += block) {
    for (int64_t i = 0; i < block; ++i) {
      const float factor = static_cast<float>(hadamardEntry(i, 0)) *
                           (transform.factors.empty() ? 1 : transform.factors[first + top + i]);
      if (factor == 1) continue;
      for (float& value : row(top + i)) value *= factor;
    }
    // The fast Walsh-Hadamard transform, down the columns.
    for (int64_t distance = 1; distance < block; distance *= 2) {
      for (int64_t i = 0; i < block; ++i) {
        if ((i & distance) == 0)
          toSumsAndDifferences(row(top + i).data(), row(top + i + distance).data(), width);
      }
    }
  }
}

/// For each column, the largest magnitude of an element or of the sum of a pair.
std::vector<int32_t> columnPeaks(const Tile& tile) {
  std::vector<int32_t> peaks(tile.width());
  const std::vector<float> zeros(tile.height() % 2 * tile.width());
  for (int64_t i = 0; i < tile.height(); i += 2) {
    const float* odd = i + 1 < tile.height() ? tile.row(i + 1).data() : zeros.data();
    raisePeaks(tile.row(i).data(), odd, tile.width(), peaks.data());
  }
  return peaks;
}

/// Writes the tile's rows as steps, `stride` apart.
void writeSteps(const Tile& tile, const int32_t* peaks, char* out, int64_t stride) {
  std::vector<float> inverses(tile.width());
  for (size_t j = 0; j < inverses.size(); ++j) inverses[j] = 1 / scaleFor(peaks[j]);
  for (int64_t i = 0; i < tile.height(); ++i)
    scaleToSteps(tile.row(i).data(), inverses.data(), tile.width(), out + (i * stride));
}

/// How many rows of `width` elements make a chunk: a multiple of `unit`.
int64_t rowsPerChunk(int64_t width, int64_t unit) {
  return unit * std::max<int64_t>(kElementsPerChunk / width / unit, 1);
}

/// A column's scale depends on all rows, so this reads the matrix twice.
std::optional<Quantized> quantizeAsStored(const Tensor& matrix, const FeatureTransform& transform,
                                          ChunkWriter& writer) {
  const int64_t width = matrix.dims()[1];
  const int64_t unit = std::max<int64_t>(transform.block, 2);
  const int64_t chunkSize = width * rowsPerChunk(width, unit);
  const auto forEachTile = [&](Chunk chunk, auto visit) {
    if (chunk.count <= kElementsPerChunk) {
      const Tile tile(matrix, chunk, width);
      transformSomeRows(tile.all(), chunk.first / width, tile.width(), transform);
      visit(tile, 0);
      return;
    }
    forEachChunk(width, kElementsPerChunk / unit, 1, [&](Chunk columns) {
      const Tile tile(chunk.count / width, columns.count);
      for (int64_t i = 0; i < tile.height(); ++i)
        readFloats(matrix, chunk.first + (i * width) + columns.first, tile.row(i));
      transformSomeRows(tile.all(), chunk.first / width, tile.width(), transform);
      visit(tile, columns.first);
    });
  };

  std::vector<int32_t> peaks(width);
  std::mutex mutex;
  forEachChunk(matrix.elementCount(), chunkSize, writer.threads(), [&](Chunk chunk) {
    forEachTile(chunk, [&](const Tile& tile, int64_t left) {
      const std::vector<int32_t> found = columnPeaks(tile);
      const std::scoped_lock lock(mutex);
      for (size_t j = 0; j < found.size(); ++j)
        peaks[left + j] = std::max(peaks[left + j], found[j]);
    });
  });
  TensorPtr elements =
      writer.generate(DType::Int8, matrix.dims(), chunkSize, [&](Chunk chunk, char* out) {
        forEachTile(chunk, [&](const Tile& tile, int64_t left) {
          writeSteps(tile, &peaks[left], out + left, width);
        });
      });
  return withScales(std::move(elements), peaks, {width});
}

/// Turns each chunk of stored rows into a panel of the result's columns, then joins the panels.
std::optional<Quantized> quantizeTransposed(const Tensor& matrix, const FeatureTransform& transform,
                                            ChunkWriter& writer) {
  const int64_t width = matrix.dims()[0];
  const int64_t height = matrix.dims()[1];
  const int64_t panelWidth = rowsPerChunk(height, 32);
  std::vector<int32_t> peaks(width);
  const TensorPtr panels = writer.generate(
      DType::Int8, {matrix.elementCount()}, panelWidth * height, [&](Chunk chunk, char* out) {
        const Tile tile = Tile(matrix, chunk, height).transposed();
        transformRows(tile.all(), transform);
        int32_t* own = &peaks[chunk.first / height];
        std::ranges::copy(columnPeaks(tile), own);
        writeSteps(tile, own, out, tile.width());
      });
  // A band takes one read from each panel, so it is tall.
  const int64_t bandSize = width * rowsPerChunk(width, 64);
  TensorPtr elements =
      writer.generate(DType::Int8, {height, width}, bandSize, [&](Chunk band, char* out) {
        const int64_t top = band.first / width;
        const int64_t rows = band.count / width;
        forEachChunk(width, panelWidth, 1, [&](Chunk panel) {
          const auto part =
              panels->bytes((panel.first * height) + (top * panel.count), rows * panel.count);
          for (int64_t i = 0; i < rows; ++i)
            std::memcpy(out + (i * width) + panel.first, &part->view()[i * panel.count],
                        panel.count);
        });
      });
  return withScales(std::move(elements), peaks, {width});
}

}  // namespace

Magnitudes magnitudesOf(const Tensor& tensor, unsigned threads) {
  MagnitudeBits all;
  std::mutex mutex;
  forEachChunk(tensor.elementCount(), kElementsPerChunk, threads, [&](Chunk chunk) {
    MagnitudeBits found;
    addMagnitudes(Tile(tensor, chunk, chunk.count).all().data(), chunk.count, found);
    const std::scoped_lock lock(mutex);
    all.add(found.smallest, found.largest, found.top);
  });
  return {.smallest = std::bit_cast<float>(std::min(all.smallest, all.largest)),
          .largest = std::bit_cast<float>(all.largest),
          .allFinite = all.top < kInfinityBits};
}

TensorPtr roundedToHalves(const Tensor& tensor, ChunkWriter& writer) {
  return writer.generate(
      DType::Float16, tensor.dims(), kElementsPerChunk, [&](Chunk chunk, char* out) {
        const Tile tile(tensor, chunk, chunk.count);
        narrowToHalves(tile.all(),
                       {reinterpret_cast<Half*>(out), static_cast<size_t>(chunk.count)});
      });
}

std::optional<Quantized> quantizedByRows(const Tensor& tensor, size_t leadingAxes,
                                         ChunkWriter& writer) {
  Ints scaleDims = tensor.dims();
  std::fill(scaleDims.begin() + leadingAxes, scaleDims.end(), 1);
  std::vector<int32_t> peaks(*elementCountOf(scaleDims));
  const int64_t width = tensor.elementCount() / std::ssize(peaks);
  TensorPtr elements = writer.generate(
      DType::Int8, tensor.dims(), width * rowsPerChunk(width, 1), [&](Chunk chunk, char* out) {
        const Tile tile(tensor, chunk, width);
        for (int64_t i = 0; i < tile.height(); ++i)
          peaks[(chunk.first / width) + i] =
              quantizeRow(tile.row(i).data(), width, out + (i * width));
      });
  return withScales(std::move(elements), peaks, std::move(scaleDims));
}

int hadamardEntry(int64_t row, int64_t column) {
  // Sylvester's matrix, with the signs of the Rudin-Shapiro sequence, whose spectrum is flat.
  const auto bits = static_cast<uint64_t>(row);
  const int flips =
      std::popcount(bits & static_cast<uint64_t>(column)) + std::popcount(bits & (bits >> 1U));
  return flips % 2 == 0 ? 1 : -1;
}

void transformRows(std::span<float> elements, const FeatureTransform& transform) {
  transformSomeRows(elements, 0, std::ssize(elements) / transform.features, transform);
}

std::optional<Quantized> quantizedByColumns(const Tensor& matrix, bool transpose,
                                            const FeatureTransform& transform,
                                            ChunkWriter& writer) {
  return transpose ? quantizeTransposed(matrix, transform, writer)
                   : quantizeAsStored(matrix, transform, writer);
}

}  // namespace onnxopt
