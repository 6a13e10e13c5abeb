#include "passes/tied_weights/transposed_copy.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>

#include "ir/tensor/chunks.h"
#include "ir/tensor/strided_copy.h"

namespace onnxopt::tied_weights {
namespace {

/// Each band takes a read from every row of the copy, so it should not be small.
constexpr int64_t kBandBytes = int64_t{4} << 20;

/// Whether these rows of `table` are the same columns of `copy`.
bool bandsMatch(const Tensor& copy, const Tensor& table, Chunk band) {
  const int64_t width = bitWidth(table.dtype()) / 8;
  const int64_t rows = table.dims()[0];
  const int64_t columns = table.dims()[1];
  const int64_t runBytes = band.count * width;
  const auto stored = table.bytes(band.first * columns * width, columns * runBytes);
  const auto turned = std::make_unique_for_overwrite<char[]>(columns * runBytes);
  copyStrided(stored->view().data(), {{columns, 1}, {band.count, columns}}, width, turned.get(), 1);
  for (int64_t column = 0; column < columns; ++column) {
    const auto run = copy.bytes(((column * rows) + band.first) * width, runBytes);
    if (run->view() != std::string_view(&turned[column * runBytes], runBytes)) return false;
  }
  return true;
}

}  // namespace

bool isTransposedCopy(const Tensor& copy, const Tensor& table, unsigned threads) {
  if (table.rank() != 2 || copy.dims() != Ints{table.dims()[1], table.dims()[0]} ||
      copy.dtype() != table.dtype() || !isNumeric(table.dtype()) || table.elementCount() == 0 ||
      copy.isMissing() || table.isMissing()) {
    return false;
  }
  const int64_t rows = table.dims()[0];
  // One row tells most unrelated weights apart. The first is often padding, and all zeros.
  std::atomic<bool> matches = bandsMatch(copy, table, {rows / 2, 1});
  if (!matches) return false;
  const int64_t rowsPerBand = std::max<int64_t>(kBandBytes / (table.byteSize() / rows), 1);
  forEachChunk(rows, rowsPerBand, threads, [&](Chunk band) {
    if (matches && !bandsMatch(copy, table, band)) matches = false;
  });
  return matches;
}

}  // namespace onnxopt::tied_weights
