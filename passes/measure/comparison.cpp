#include "passes/measure/comparison.h"
#include "ir/tensor/mask_thresholds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace onnxopt {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string typeOf(const Tensor& tensor) {
  return fmt::format("{}[{}]", nameOf(tensor.dtype()), fmt::join(tensor.dims(), ","));
}

Difference compareNumbers(const std::vector<double>& expected, const std::vector<double>& actual,
                          Tolerance tolerance) {
  Difference difference;
  size_t wrong = 0;
  size_t worst = 0;
  double worstError = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = errorBetween(expected[i], actual[i]);
    difference.largestError = std::max(difference.largestError, error);
    const double allowed = tolerance.absolute + (tolerance.relative * std::abs(expected[i]));
    if (error == 0 || (error != kInfinity && error <= allowed)) continue;
    ++wrong;
    if (error > worstError) std::tie(worst, worstError) = std::pair(i, error);
  }
  if (wrong != 0) {
    difference.mismatch =
        fmt::format("{} of {} elements differ; element {} is {:.7g}, expected {:.7g}", wrong,
                    expected.size(), worst, actual[worst], expected[worst]);
  }
  return difference;
}

}  // namespace

Tolerance toleranceFor(DType dtype) {
  switch (dtype) {
    case DType::Double:
      return {.relative = 1e-6, .absolute = 1e-7};
    case DType::Float:
      return {.relative = 1e-3, .absolute = 1e-4};
    case DType::Float16:
      return {.relative = 1e-2, .absolute = 1e-2};
    case DType::BFloat16:
      return {.relative = 5e-2, .absolute = 5e-2};
    default:
      return {};
  }
}

Tolerance scaledTo(const Tensor& expected, Tolerance tolerance) {
  // An output near zero is more often what is left of larger numbers than a sum of tiny ones.
  constexpr double kLeastMagnitude = 0.01;
  if (!isFloat(expected.dtype())) return tolerance;
  double sum = 0;
  double count = 0;
  const std::vector<double> numbers = expected.toDoubles().value();
  for (const double number : numbers) {
    if (!(std::abs(number) < kHugeMagnitude)) continue;
    sum += std::abs(number);
    ++count;
  }
  if (count > 0) tolerance.absolute *= std::max(sum / count, kLeastMagnitude);
  return tolerance;
}

double epsilonOf(DType dtype) {
  switch (dtype) {
    case DType::Double:
      return 0x1p-52;
    case DType::Float16:
      return 0x1p-10;
    case DType::BFloat16:
      return 0x1p-7;
    default:
      return 0x1p-23;
  }
}

double errorBetween(double expected, double actual) {
  if (expected == actual || (std::isnan(expected) && std::isnan(actual))) return 0;
  return std::isfinite(expected) && std::isfinite(actual) ? std::abs(actual - expected) : kInfinity;
}

Difference compareTensors(const Tensor& expected, const Tensor& actual, Tolerance tolerance) {
  if (expected.dtype() != actual.dtype() || expected.dims() != actual.dims()) {
    return {kInfinity, fmt::format("it is {}, expected {}", typeOf(actual), typeOf(expected))};
  }
  if (sameContents(expected, actual)) return {};
  const bool rounds = isFloat(expected.dtype());
  Difference difference;
  if (const auto numbers = expected.toDoubles()) {
    difference = compareNumbers(*numbers, *actual.toDoubles(), rounds ? tolerance : Tolerance());
  }
  // Strings, narrow types, and integers that a double cannot tell apart.
  if (!rounds && difference.mismatch.empty()) return {kInfinity, "its contents differ"};
  return difference;
}

bool isAllNaN(const Tensor& tensor) {
  if (!isFloat(tensor.dtype()) || tensor.elementCount() == 0) return false;
  return std::ranges::all_of(*tensor.toDoubles(), [](double x) { return std::isnan(x); });
}

}  // namespace onnxopt
