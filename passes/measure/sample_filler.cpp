#include "passes/measure/sample_filler.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace onnxopt::measure {

TensorPtr SampleFiller::fill(DType dtype, const InputRole& role, const Ints& dims,
                             std::string& description) {
  std::vector<double> numbers(*elementCountOf(dims));
  description = choose(dtype, role, dims.empty() ? 1 : dims.back(), numbers);
  if (isFloat(dtype)) return Tensor::fromDoubles(dtype, dims, numbers);
  const Ints whole(numbers.begin(), numbers.end());
  if (isInteger(dtype) || dtype == DType::Bool) return Tensor::fromInts(dtype, dims, whole);
  if (dtype != DType::String) return nullptr;
  std::vector<std::string> words;
  for (const int64_t number : whole) words.emplace_back(1, static_cast<char>('a' + (number % 26)));
  description = "letters";
  return Tensor::fromStrings(dims, std::move(words));
}

int64_t SampleFiller::between(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random_() % static_cast<uint64_t>(most - least + 1));
}

std::string SampleFiller::choose(DType dtype, const InputRole& role, int64_t row,
                                 std::span<double> numbers) {
  if (role.kind == InputRole::Kind::Mask && !role.rows) return fillMask(row, numbers);
  if (role.kind == InputRole::Kind::Positions) {
    const int64_t period = std::max<int64_t>(std::min(row, role.rows.value_or(row)), 1);
    for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = static_cast<double>(i % period);
    return "counting from 0";
  }
  if (role.kind == InputRole::Kind::Lengths && daring_ == Daring::Free) {
    return fillIntegers(shortestAxis_, shortestAxis_, numbers);
  }
  if (dtype == DType::Bool && numbers.size() == 1) {
    const bool flag =
        daring_ == Daring::Free ? std::exchange(flag_, !flag_) : daring_ == Daring::Positive;
    numbers[0] = flag ? 1 : 0;
    return flag ? "true" : "false";
  }
  // One sample takes each side of the test, unless the model accepts only one.
  if (role.testedFor && numbers.size() == 1 && isFirstSample_ == (daring_ == Daring::Free)) {
    return fillIntegers(*role.testedFor, *role.testedFor, numbers);
  }
  if (role.kind == InputRole::Kind::Factor) return fillReals(0.75, 1.25, numbers);
  if (isFloat(dtype) && !role.rows) {
    if (daring_ == Daring::Positive) return fillReals(0.125, 1, numbers);
    return role.isEmbedding ? fillReals(-0.25, 0.25, numbers) : fillReals(-2, 2, numbers);
  }
  if (daring_ == Daring::Positive) return fillIntegers(1, 1, numbers);
  if (daring_ == Daring::Modest || dtype == DType::Bool) {
    return fillIntegers(0, std::clamp<int64_t>(role.rows.value_or(2) - 1, 0, 1), numbers);
  }
  const int bits = std::clamp(bitWidth(dtype), 8, 32) - (isSignedInteger(dtype) ? 1 : 0);
  const int64_t count = role.rows.value_or(bitWidth(dtype) == 8 ? 256 : 4);
  return fillIntegers(0, std::clamp<int64_t>(count, 1, int64_t{1} << bits) - 1, numbers);
}

// The first row is full, and the second is sure to be padded.
std::string SampleFiller::fillMask(int64_t row, std::span<double> numbers) {
  for (int64_t start = 0; start < std::ssize(numbers); start += row) {
    const int64_t kept = start == 0 ? row : between(1, std::max<int64_t>(row - 1, 1));
    std::ranges::fill(numbers.subspan(start, kept), 1);
  }
  return "ones, then zeros";
}

std::string SampleFiller::fillIntegers(int64_t least, int64_t most, std::span<double> numbers) {
  for (double& number : numbers) number = static_cast<double>(between(least, most));
  return least == most ? fmt::format("all {}", least) : fmt::format("from {} to {}", least, most);
}

std::string SampleFiller::fillReals(double least, double most, std::span<double> numbers) {
  for (double& number : numbers) {
    number = least + ((most - least) * 0x1p-53 * static_cast<double>(random_() >> 11U));
  }
  return fmt::format("from {} to {}", least, most);
}

}  // namespace onnxopt::measure
