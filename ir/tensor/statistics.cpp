#include "ir/tensor/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/tensor/chunks.h"

namespace onnxopt {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double decodeMinifloat(unsigned code, int exponentBits, int mantissaBits, int bias) {
  const unsigned mantissa = code & ((1U << mantissaBits) - 1);
  const int exponent = static_cast<int>(code >> mantissaBits & ((1U << exponentBits) - 1));
  const unsigned significand = exponent == 0 ? mantissa : mantissa | 1U << mantissaBits;
  const double magnitude = std::ldexp(significand, std::max(exponent, 1) - bias - mantissaBits);
  return code >> (exponentBits + mantissaBits) != 0 ? -magnitude : magnitude;
}

/// An element of a type that has no C++ counterpart. Absent for the other types.
std::optional<double> decodeNarrow(DType dtype, unsigned code) {
  switch (dtype) {
    case DType::UInt2:
    case DType::UInt4:
      return code;
    case DType::Int2:
      return code < 2 ? code : code - 4.0;
    case DType::Int4:
      return code < 8 ? code : code - 16.0;
    case DType::Float4E2M1:
      return decodeMinifloat(code, 2, 1, 1);
    case DType::Float8E4M3FN:
      return (code & 0x7FU) == 0x7F ? kNan : decodeMinifloat(code, 4, 3, 7);
    case DType::Float8E4M3FNUZ:
      return code == 0x80 ? kNan : decodeMinifloat(code, 4, 3, 8);
    case DType::Float8E5M2:
      if ((code & 0x7FU) == 0x7C) return kInfinity;
      return (code & 0x7FU) > 0x7C ? kNan : decodeMinifloat(code, 5, 2, 15);
    case DType::Float8E5M2FNUZ:
      return code == 0x80 ? kNan : decodeMinifloat(code, 5, 2, 16);
    case DType::Float8E8M0:
      return code == 0xFF ? kNan : std::ldexp(1, static_cast<int>(code) - 127);
    default:
      return std::nullopt;
  }
}

std::vector<double> decode(const Tensor& chunk) {
  const DType dtype = chunk.dtype();
  if (!decodeNarrow(dtype, 0)) return *chunk.toDoubles();
  const auto bytes = chunk.bytes();
  const int64_t count = chunk.elementCount();
  const int width = bitWidth(dtype);
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const unsigned byte = static_cast<unsigned char>(bytes->view()[i * width / 8]);
    values[i] = *decodeNarrow(dtype, byte >> (i * width % 8) & ((1U << width) - 1));
  }
  return values;
}

template <typename Visit>
void forEachElement(const Tensor& tensor, Visit visit) {
  forEachChunk(tensor.elementCount(), kElementsPerChunk, 1, [&](Chunk chunk) {
    for (const double value : decode(*chunkOf(tensor, chunk))) visit(value);
  });
}

bool holdsWholeNumbers(DType dtype) {
  return isInteger(dtype) || dtype == DType::Bool || dtype == DType::Int4 ||
         dtype == DType::UInt4 || dtype == DType::Int2 || dtype == DType::UInt2;
}

std::vector<TensorStatistics::Bin> histogramOf(const Tensor& tensor, double min, double max,
                                               double bins) {
  // Dividing first keeps the distance between two huge doubles finite.
  double width = max / bins - min / bins;
  if (holdsWholeNumbers(tensor.dtype())) {
    width = std::ceil((max - min + 1) / bins);
    bins = std::ceil((max - min + 1) / width);
  } else if (width == 0) {
    width = bins = 1;
  }
  std::vector<TensorStatistics::Bin> histogram(static_cast<size_t>(bins));
  for (size_t i = 0; i < histogram.size(); ++i) {
    histogram[i].from = std::fma(static_cast<double>(i), width, min);
  }
  forEachElement(tensor, [&](double value) {
    if (!std::isfinite(value)) return;
    ++histogram[static_cast<size_t>(std::min((value - min) / width, bins - 1))].count;
  });
  return histogram;
}

}  // namespace

std::optional<TensorStatistics> statisticsOf(const Tensor& tensor, size_t maxBins) {
  const DType dtype = tensor.dtype();
  const bool real = isFloat(dtype) || holdsWholeNumbers(dtype) || decodeNarrow(dtype, 0);
  if (!real || tensor.isMissing()) return std::nullopt;
  TensorStatistics statistics;
  double min = kInfinity;
  double max = -kInfinity;
  forEachElement(tensor, [&](double value) {
    if (std::isfinite(value)) {
      min = std::min(min, value);
      max = std::max(max, value);
      statistics.zeros += value == 0 ? 1 : 0;
    } else {
      ++(std::isnan(value) ? statistics.nans : statistics.infinities);
    }
  });
  if (min > max) return statistics;
  statistics.min = min;
  statistics.max = max;
  statistics.histogram = histogramOf(tensor, min, max, static_cast<double>(maxBins));
  return statistics;
}

}  // namespace onnxopt
