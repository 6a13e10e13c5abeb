#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <string>

#include "passes/measure/input_roles.h"

namespace onnxopt::measure {

/// How freely values are chosen where nothing says what is valid.
enum class Daring : uint8_t { Free, Modest, Positive };

/// Fills the tensors of a sample. It uses no standard distribution, as those differ between
/// libraries.
class SampleFiller {
 public:
  SampleFiller(uint64_t seed, bool isFirstSample, Daring daring, int64_t shortestAxis)
      : random_(seed),
        isFirstSample_(isFirstSample),
        flag_(isFirstSample),
        daring_(daring),
        shortestAxis_(shortestAxis) {}

  /// Sets `description` to what the values are. Null for a type that it cannot make.
  TensorPtr fill(DType dtype, const InputRole& role, const Ints& dims, std::string& description);

 private:
  int64_t between(int64_t least, int64_t most);
  std::string choose(DType dtype, const InputRole& role, int64_t row, std::span<double> numbers);
  std::string fillMask(int64_t row, std::span<double> numbers);
  std::string fillIntegers(int64_t least, int64_t most, std::span<double> numbers);
  std::string fillReals(double least, double most, std::span<double> numbers);

  std::mt19937_64 random_;
  bool isFirstSample_;
  bool flag_;
  Daring daring_;
  int64_t shortestAxis_;
};

}  // namespace onnxopt::measure
