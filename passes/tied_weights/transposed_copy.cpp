#include "passes/tied_weights/transposed_copy.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "ir/tensor/strided_copy.h"

namespace onnxopt::tied_weights {
namespace {

constexpr int64_t kBandBytes = int64_t{2} << 20;

/// Whether `count` rows of `table` from `first` on are those columns of `copy`.
bool bandsMatch(const Tensor& copy, const Tensor& table, int64_t first, int64_t count,
                std::string& scratch) {
  const int64_t width = bitWidth(table.dtype()) / 8;
  const int64_t rows = table.dims()[0];
  const int64_t columns = table.dims()[1];
  const auto band = table.bytes(first * columns * width, count * columns * width);
  scratch.resize(band->view().size());
  copyStrided(band->view().data(), {{columns, 1}, {count, columns}}, width, scratch.data(), 1);
  for (int64_t column = 0; column < columns; ++column) {
    const auto stored = copy.bytes(((column * rows) + first) * width, count * width);
    if (stored->view() != std::string_view(scratch).substr(column * count * width, count * width))
      return false;
  }
  return true;
}

}  // namespace

bool isTransposedCopy(const Tensor& copy, const Tensor& table) {
  if (table.rank() != 2 || copy.dims() != Ints{table.dims()[1], table.dims()[0]} ||
      copy.dtype() != table.dtype() || !isNumeric(table.dtype()) || table.elementCount() == 0 ||
      copy.isMissing() || table.isMissing()) {
    return false;
  }
  const int64_t rows = table.dims()[0];
  const int64_t mostRows = std::max<int64_t>(kBandBytes / (table.byteSize() / rows), 1);
  std::string scratch;
  // The bands start small, so that an unrelated weight is hardly read.
  for (int64_t first = 0, count = 0; first < rows; first += count) {
    count = std::min({(16 * count) + 2, mostRows, rows - first});
    if (!bandsMatch(copy, table, first, count, scratch)) return false;
  }
  return true;
}

}  // namespace onnxopt::tied_weights
