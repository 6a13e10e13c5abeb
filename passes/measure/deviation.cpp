#include "passes/measure/deviation.h"

#include <algorithm>
#include <cmath>

#include "ir/tensor/mask_thresholds.h"
#include "passes/measure/comparison.h"

namespace onnxopt::measure {
namespace {

using Sums = Deviation::Sums;

/// A huge element on which both models agree is a mask, whose size would hide all other errors.
bool isMasked(double expected, double error) {
  constexpr double kAgreement = 1e-3;
  return std::abs(expected) >= kHugeMagnitude && error <= kAgreement * std::abs(expected);
}

double magnitudeOf(const Sums& sums) { return std::sqrt(sums.squares / sums.count); }

/// Groups the slices along one axis by their scale, the largest first: boxes, then scores.
std::vector<Sums> partsByScale(std::vector<Sums> slices) {
  constexpr double kGap = 8;
  std::erase_if(slices, [](const Sums& slice) { return slice.count == 0; });
  std::ranges::sort(slices, std::greater(), magnitudeOf);
  std::vector<Sums> parts;
  for (size_t i = 0; i < slices.size(); ++i) {
    // Probabilities have one scale, however small some of them are.
    const bool startsPart =
        i == 0 ||
        (slices[i].squares > 0 && kGap * magnitudeOf(slices[i]) < magnitudeOf(slices[i - 1]) &&
         !(slices[i].areProbabilities && parts.back().areProbabilities));
    if (startsPart) parts.emplace_back();
    parts.back() += slices[i];
  }
  return parts;
}

double largestErrorOfParts(const std::vector<Sums>& slices, double elements) {
  // A few elements, or a few channels that are all but dead, are no part that anybody reads.
  constexpr double kFewestElements = 16;
  constexpr double kLeastShare = 0.1;
  constexpr double kLeastMagnitude = 0.01;
  double largest = 0;
  for (const Sums& part : partsByScale(slices)) {
    const bool isRead = part.count >= kFewestElements && (part.count >= kLeastShare * elements ||
                                                          magnitudeOf(part) >= kLeastMagnitude);
    if (isRead) largest = std::max(largest, part.relativeError());
  }
  return largest;
}

bool differOnlyAlong(Ints a, Ints b, size_t axis) {
  if (a.size() != b.size() || axis >= a.size()) return false;
  a[axis] = b[axis];
  return a == b;
}

template <typename T>
double countDifferences(const std::vector<T>& a, const std::vector<T>& b) {
  double count = 0;
  for (size_t i = 0; i < a.size(); ++i) count += a[i] != b[i] ? 1 : 0;
  return count;
}

}  // namespace

void Deviation::Sums::add(double expected, double error) {
  *this += {1, expected * expected, error * error, expected >= 0 && expected <= 1};
}

Sums& Deviation::Sums::operator+=(const Sums& more) {
  count += more.count;
  squares += more.squares;
  errorSquares += more.errorSquares;
  areProbabilities &= more.areProbabilities;
  return *this;
}

double Deviation::Sums::relativeError() const {
  if (errorSquares == 0) return 0;
  return squares > 0 && std::isfinite(errorSquares) ? std::sqrt(errorSquares / squares) : HUGE_VAL;
}

void Deviation::add(const Tensor& expected, const Tensor& actual) {
  // Further apart than this, two selected items are different ones.
  constexpr double kSameItem = 0.5;
  const bool areLabels = !isFloat(expected.dtype());
  const bool isSelection = kind_.selectionAxis && isNumeric(expected.dtype()) &&
                           differOnlyAlong(expected.dims(), actual.dims(), *kind_.selectionAxis);
  if (expected.dtype() != actual.dtype() || (!isSelection && expected.dims() != actual.dims())) {
    isComparable_ = false;
  } else if (const auto* strings = expected.strings()) {
    otherLabels_.part += countDifferences(*strings, *actual.strings());
    otherLabels_.whole += static_cast<double>(strings->size());
  } else if (!isNumeric(expected.dtype())) {
    isComparable_ &= sameContents(expected, actual);
  } else {
    const Numbers wanted{expected.dims(), expected.toDoubles().value()};
    const Numbers given{actual.dims(), actual.toDoubles().value()};
    if (!isSelection) return addNumbers(wanted, given, areLabels);
    const auto rows = matchRows(wanted, given, *kind_.selectionAxis, areLabels ? 0 : kSameItem);
    unmatchedItems_.part += static_cast<double>(rows.longest - rows.expected.dims[0]);
    unmatchedItems_.whole += static_cast<double>(rows.longest);
    addNumbers(rows.expected, rows.actual, areLabels);
  }
}

void Deviation::addNumbers(const Numbers& expected, const Numbers& actual, bool areLabels) {
  const size_t count = expected.elements.size();
  if (count == 0) return;
  if (areLabels) {
    otherLabels_.part += countDifferences(expected.elements, actual.elements);
    otherLabels_.whole += static_cast<double>(count);
  }
  const Ints dims = expected.dims.empty() ? Ints{1} : expected.dims;
  keepAxesOfSize(dims);
  const size_t width = dims.back();
  for (size_t row = 0; row < count / width; ++row) {
    addRow(std::span(expected.elements).subspan(row * width, width),
           std::span(actual.elements).subspan(row * width, width), row, dims);
  }
}

void Deviation::keepAxesOfSize(const Ints& dims) {
  constexpr int64_t kLongestAxis = 1 << 16;
  if (!slices_) {
    slices_.emplace();
    for (const int64_t size : dims) slices_->emplace_back(size <= kLongestAxis ? size : 0);
  }
  if (slices_->size() != dims.size()) slices_->assign(dims.size(), {});
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (std::ssize((*slices_)[axis]) != dims[axis]) (*slices_)[axis].clear();
  }
}

void Deviation::addRow(std::span<const double> expected, std::span<const double> actual,
                       size_t index, const Ints& dims) {
  std::vector<Sums>& columns = slices_->back();
  Sums row;
  double sum = 0;
  double errorSum = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double x = expected[i];
    const double error = errorBetween(x, actual[i]);
    if (!std::isfinite(x) || !std::isfinite(error)) {
      isComparable_ &= error == 0;
    } else if (isMasked(x, error)) {
      masked_.add(x, error);
    } else {
      row.add(x, error);
      if (!columns.empty()) columns[i].add(x, error);
      sum += x;
      errorSum += actual[i] - x;
      actualSquares_ += actual[i] * actual[i];
      products_ += x * actual[i];
    }
  }
  unmasked_ += row;
  for (size_t axis = dims.size() - 1; axis-- > 0; index /= dims[axis]) {
    if (!(*slices_)[axis].empty()) (*slices_)[axis][index % dims[axis]] += row;
  }
  if (row.count > 1) {
    centred_ += {row.count, std::max(row.squares - (sum * sum / row.count), 0.0),
                 std::max(row.errorSquares - (errorSum * errorSum / row.count), 0.0)};
  }
  if (expected.size() > 1) {
    const auto topOf = [](auto numbers) {
      return std::ranges::max_element(numbers) - numbers.begin();
    };
    agreeingRows_.part += topOf(expected) == topOf(actual) ? 1 : 0;
    ++agreeingRows_.whole;
  }
}

double Deviation::error() const {
  if (!isComparable_) return HUGE_VAL;
  if (otherLabels_.whole > 0) return std::max(otherLabels_.value(), unmatchedItems_.value());
  double largest =
      std::max({unmasked_.relativeError(), masked_.relativeError(), unmatchedItems_.value()});
  // Logits that are all but equal leave nothing to compare the error with.
  constexpr double kLeastSpread = 1e-8;
  if (kind_.holdsLogits && centred_.squares > kLeastSpread * unmasked_.squares)
    largest = std::max(largest, centred_.relativeError());
  // The values of an attention sink are tiny, and count for no more than their size.
  if (!slices_ || kind_.isCache) return largest;
  for (const std::vector<Sums>& slices : *slices_)
    largest = std::max(largest, largestErrorOfParts(slices, unmasked_.count));
  return largest;
}

double Deviation::plainError() const {
  Sums all = unmasked_;
  all += masked_;
  return isComparable_ ? all.relativeError() : HUGE_VAL;
}

double Deviation::cosine() const {
  if (isComparable_ && unmasked_.errorSquares == 0) return 1;
  const double lengths = std::sqrt(unmasked_.squares) * std::sqrt(actualSquares_);
  return lengths > 0 ? std::clamp(products_ / lengths, -1.0, 1.0) : 0;
}

std::optional<double> Deviation::top1Agreement() const {
  return agreeingRows_.whole > 0 ? std::optional(agreeingRows_.value()) : std::nullopt;
}

}  // namespace onnxopt::measure
