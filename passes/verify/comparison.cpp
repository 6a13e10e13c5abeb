#include "passes/verify/comparison.h"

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

double errorBetween(double expected, double actual) {
  if (expected == actual || (std::isnan(expected) && std::isnan(actual))) return 0;
  return std::isfinite(expected) && std::isfinite(actual) ? std::abs(actual - expected) : kInfinity;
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

void Deviation::add(const Tensor& expected, const Tensor& actual) {
  const auto wanted = expected.toDoubles();
  const auto given = actual.toDoubles();
  if (!wanted || !given || expected.dims() != actual.dims()) {
    if (!sameContents(expected, actual)) errorSquares_ = kInfinity;
    return;
  }
  for (size_t i = 0; i < wanted->size(); ++i) {
    const double x = (*wanted)[i];
    const double y = (*given)[i];
    const double error = errorBetween(x, y);
    errorSquares_ += error * error;
    ++elements_;
    if (error != 0) ++differing_;
    if (!std::isfinite(x) || !std::isfinite(y)) continue;
    expectedSquares_ += x * x;
    actualSquares_ += y * y;
    products_ += x * y;
  }
  const size_t width = expected.rank() > 0 ? expected.dims().back() : 0;
  for (size_t start = 0; width > 1 && start < wanted->size(); start += width) {
    const auto topOf = [&](std::span<const double> numbers) {
      const auto row = numbers.subspan(start, width);
      return std::ranges::max_element(row) - row.begin();
    };
    ++rows_;
    if (topOf(*wanted) == topOf(*given)) ++agreeingRows_;
  }
}

double Deviation::relativeError() const {
  if (errorSquares_ == 0) return 0;
  return expectedSquares_ > 0 ? std::sqrt(errorSquares_ / expectedSquares_) : kInfinity;
}

double Deviation::differingShare() const {
  return static_cast<double>(differing_) / static_cast<double>(std::max<size_t>(elements_, 1));
}

double Deviation::cosine() const {
  if (errorSquares_ == 0) return 1;
  const double lengths = std::sqrt(expectedSquares_) * std::sqrt(actualSquares_);
  return lengths > 0 ? std::clamp(products_ / lengths, -1.0, 1.0) : 0;
}

std::optional<double> Deviation::top1Agreement() const {
  if (rows_ == 0) return std::nullopt;
  return static_cast<double>(agreeingRows_) / static_cast<double>(rows_);
}

bool isAllNaN(const Tensor& tensor) {
  if (!isFloat(tensor.dtype()) || tensor.elementCount() == 0) return false;
  return std::ranges::all_of(*tensor.toDoubles(), [](double x) { return std::isnan(x); });
}

}  // namespace onnxopt
