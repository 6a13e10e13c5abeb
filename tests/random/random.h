#pragma once

#include <initializer_list>
#include <limits>
#include <numeric>
#include <random>

#include "ir/tensor/tensor.h"

namespace onnxopt::testing {

/// Random choices that are the same with every standard library, as <random>'s distributions are
/// not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  int64_t below(size_t count) { return between(0, static_cast<int64_t>(count) - 1); }
  bool oneIn(int count) { return below(count) == 0; }

  template <typename Range>
  auto among(const Range& choices) {
    return choices[below(choices.size())];
  }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  Ints permutation(size_t size) {
    Ints order(size);
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < size; ++i) std::swap(order[i], order[below(i + 1)]);
    return order;
  }

  double special() {
    using Limits = std::numeric_limits<double>;
    return among({Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 0.0, 1.0, -1.0});
  }

  /// Small multiples of 1/4, whose sums and products seldom round. Null for other element types.
  TensorPtr tensor(DType dtype, const Ints& dims, bool withSpecials = false) {
    const int64_t count = elementCountOf(dims).value_or(0);
    if (isFloat(dtype)) {
      std::vector<double> values(count);
      for (double& value : values) {
        value = withSpecials && oneIn(6) ? special() : static_cast<double>(between(-10, 10)) / 4;
      }
      return Tensor::fromDoubles(dtype, dims, values);
    }
    if (!isInteger(dtype) && dtype != DType::Bool) return nullptr;
    const int64_t low = isSignedInteger(dtype) && oneIn(2) ? -2 : 0;
    const int64_t high = dtype == DType::Bool || oneIn(2) ? 1 : among({3, 3, 100});
    Ints values(count);
    for (int64_t& value : values) value = between(low, high);
    return Tensor::fromInts(dtype, dims, values);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace onnxopt::testing
