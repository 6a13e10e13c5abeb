#include "ir/tensor/rounding.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <stdexcept>

#include "ir/tensor/half.h"
#include "ir/tensor/movement.h"

namespace onnxopt {
namespace {

TensorPtr noise(Ints dims) {
  std::mt19937 engine(1);
  std::vector<double> numbers(*elementCountOf(dims));
  for (double& number : numbers) number = static_cast<double>(engine() % 2001) / 1000 - 1;
  return Tensor::fromDoubles(DType::Float, std::move(dims), numbers);
}

TEST_CASE("Vector conversions agree with the compiler's on every float16", "[ir][tensor]") {
  std::vector<uint16_t> codes(0x7C01 + 2);  // Up to infinity, and a tail that fills no vector.
  std::iota(codes.begin(), codes.end() - 2, 0);
  codes.back() = 0xC000;
  std::vector<Half> halves(codes.size());
  std::memcpy(halves.data(), codes.data(), codes.size() * sizeof(Half));
  std::vector<float> floats(codes.size());
  widenHalves(halves, floats);
  size_t wrong = 0;
  for (size_t i = 0; i < codes.size(); ++i) wrong += floats[i] != static_cast<float>(halves[i]);
  // Ties, each between two neighbours.
  for (size_t i = 0; i < 0x7BFF; ++i) floats[i] = (floats[i] + floats[i + 1]) / 2;
  narrowToHalves(floats, halves);
  for (size_t i = 0; i < codes.size(); ++i) wrong += halves[i] != static_cast<Half>(floats[i]);
  CHECK(wrong == 0);
  CHECK(static_cast<float>(halves.back()) == -2);
}

TEST_CASE("A writer past its budget spills, and gives the same bytes", "[ir][tensor]") {
  const Ints dims{33, (1 << 20) + 1};
  const auto fill = [](Chunk chunk, char* out) {
    std::memset(out, static_cast<int>(chunk.first % 251), chunk.count);
  };
  ChunkWriter spilling(3, {});
  const TensorPtr spilled = spilling.generate(DType::UInt8, dims, 100'000, fill);
  CHECK(std::holds_alternative<Tensor::FileRange>(spilled->storage()));
  CHECK(sameContents(*spilled, *ChunkWriter().generate(DType::UInt8, dims, 100'000, fill)));

  const auto failLate = [](Chunk chunk, char*) {
    if (chunk.first > 6'000'000) throw std::runtime_error("on another thread");
  };
  CHECK_THROWS_AS(spilling.generate(DType::UInt8, dims, 100'000, failLate), std::runtime_error);
}

TEST_CASE("A map sees the chunks of a tensor in order", "[ir][tensor]") {
  Ints numbers(kElementsPerChunk + 5);
  std::iota(numbers.begin(), numbers.end(), 0);
  int64_t next = 0;
  const TensorPtr zeros = ChunkWriter().map(*Tensor::list(numbers), [&](const Tensor& chunk) {
    Ints elements = *chunk.toInts();
    for (int64_t& element : elements) element -= next++;
    return Tensor::list(elements);
  });
  CHECK(zeros->elementCount() == std::ssize(numbers));
  CHECK(zeros->uniformValue() == 0);
}

TEST_CASE("Columns are rotated and rounded, and no pair can saturate", "[ir][tensor]") {
  const auto [height, width, block] =
      GENERATE(table<int64_t, int64_t, int64_t>({{32, 5000, 16}, {1024, 70, 32}, {7, 9, 1}}));
  const TensorPtr matrix = noise({height, width});
  ChunkWriter writer;
  std::vector<float> factors(height);
  std::iota(factors.begin(), factors.end(), 1);
  const FeatureTransform transform{height, block, factors};
  const Quantized quantized = quantizedByColumns(*matrix, false, transform, writer).value();
  const std::vector<double> weights = *matrix->toDoubles();
  const std::vector<double> scales = *quantized.scales->toDoubles();
  const Ints steps = *quantized.elements->toInts();
  double largestError = 0;
  int64_t largestPair = 0;
  for (int64_t at = 0; at < height * width; at += 7) {
    const int64_t row = at / width;
    double rotated = 0;
    for (int64_t i = 0; i < block; ++i)
      rotated += factors[row + i - (row % block)] * hadamardEntry(i, row % block) *
                 weights[at + ((i - (row % block)) * width)];
    largestError = std::max(largestError, std::abs(rotated / scales[at % width] - steps[at]));
    if (row % 2 == 1) largestPair = std::max(largestPair, std::abs(steps[at] + steps[at - width]));
  }
  CHECK(largestError < 0.501);
  CHECK(largestPair <= 128);

  const auto other = quantizedByColumns(*transposed(matrix, Ints{1, 0}), true, transform, writer);
  CHECK(sameContents(*other->elements, *quantized.elements));
  CHECK(sameContents(*other->scales, *quantized.scales));
}

TEST_CASE("Quantizing gives the same bytes on any number of threads", "[ir][tensor]") {
  const TensorPtr matrix = noise({768, 1024});
  const bool transpose = GENERATE(false, true);
  ChunkWriter one;
  ChunkWriter three(3, {});
  CHECK(sameContents(
      *quantizedByColumns(*matrix, transpose, {matrix->dims()[transpose ? 1 : 0], 16}, one)
           ->elements,
      *quantizedByColumns(*matrix, transpose, {matrix->dims()[transpose ? 1 : 0], 16}, three)
           ->elements));
}

TEST_CASE("Each row has its own scale, even a row of zeros", "[ir][tensor]") {
  const DType dtype = GENERATE(DType::Float, DType::Float16, DType::BFloat16);
  const std::vector<double> numbers{127, -3, 0, 0, 1, -254};
  ChunkWriter writer;
  const auto quantized =
      quantizedByRows(*Tensor::fromDoubles(dtype, {3, 1, 2}, numbers), 1, writer);
  CHECK(quantized->elements->toInts() == Ints{127, -3, 0, 0, 0, -127});
  CHECK(quantized->scales->dims() == Ints{3, 1, 1});
  CHECK(quantized->scales->toDoubles()->back() == 2);
}

TEST_CASE("Infinity and NaN are found, and not quantized", "[ir][tensor]") {
  const double odd = GENERATE(-std::numeric_limits<double>::infinity(), std::nan(""));
  const TensorPtr matrix =
      Tensor::fromDoubles(DType::Float, {2, 2}, std::vector{0.0, odd, -8.0, 0.5});
  ChunkWriter writer;
  CHECK_FALSE(quantizedByRows(*matrix, 1, writer));
  CHECK_FALSE(quantizedByColumns(*matrix, false, {2, 2}, writer));
  CHECK_FALSE(quantizedByColumns(*matrix, true, {2, 2}, writer));
  const Magnitudes magnitudes = magnitudesOf(*matrix, 1);
  CHECK(magnitudes.smallest == 0.5);
  CHECK(magnitudes.largest == 8);
  CHECK_FALSE(magnitudes.allFinite);
}

}  // namespace
}  // namespace onnxopt
