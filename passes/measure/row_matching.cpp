#include "passes/measure/row_matching.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>

#include "passes/measure/comparison.h"

namespace onnxopt::measure {
namespace {

using Row = std::vector<double>;

/// The slices along `axis`, for each item of the batch. The batch is the first axis unless `axis`
/// is.
std::vector<std::vector<Row>> listsOf(const Numbers& numbers, size_t axis) {
  const Ints& dims = numbers.dims;
  std::vector lists(axis > 0 ? dims[0] : 1, std::vector<Row>(dims[axis]));
  const int64_t stride = *elementCountOf(std::span(dims).subspan(axis + 1));
  const int64_t count = std::ssize(numbers.elements);
  for (int64_t i = 0; i < count; ++i)
    lists[i / (count / std::ssize(lists))][i / stride % dims[axis]].push_back(numbers.elements[i]);
  return lists;
}

double squaredDistance(const Row& a, const Row& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double error = errorBetween(a[i], b[i]);
    sum += error * error;
  }
  return sum;
}

struct Pairing {
  double squaredDistance;
  size_t expected;
  size_t actual;
};

/// The pairs that are near enough, the nearest first.
std::vector<Pairing> pairingsOf(const std::vector<Row>& expected, const std::vector<Row>& actual,
                                double tolerance) {
  // Rounding moves an item by few places, so long lists are searched only around its own.
  constexpr size_t kFarthestMove = 512;
  std::vector<Pairing> pairings;
  for (size_t i = 0; i < expected.size(); ++i) {
    double squares = 0;
    for (const double x : expected[i]) squares += std::isfinite(x) ? x * x : 0;
    const size_t end = std::min(i + kFarthestMove, actual.size());
    for (size_t j = i - std::min(i, kFarthestMove); j < end; ++j) {
      const double distance = squaredDistance(expected[i], actual[j]);
      if (distance <= tolerance * tolerance * squares) pairings.push_back({distance, i, j});
    }
  }
  std::ranges::stable_sort(pairings, {}, &Pairing::squaredDistance);
  return pairings;
}

void appendRow(Numbers& matrix, const Row& row) {
  matrix.dims = {matrix.dims[0] + 1, std::ssize(row)};
  matrix.elements.insert(matrix.elements.end(), row.begin(), row.end());
}

}  // namespace

MatchedRows matchRows(const Numbers& expected, const Numbers& actual, size_t axis,
                      double tolerance) {
  const auto wanted = listsOf(expected, axis);
  const auto given = listsOf(actual, axis);
  MatchedRows matched{.expected = {{0, 0}, {}}, .actual = {{0, 0}, {}}};
  for (size_t item = 0; item < wanted.size(); ++item) {
    std::vector<bool> isFound(wanted[item].size());
    std::vector<bool> isTaken(given[item].size());
    for (const auto& [distance, i, j] : pairingsOf(wanted[item], given[item], tolerance)) {
      if (isFound[i] || isTaken[j]) continue;
      isFound[i] = isTaken[j] = true;
      appendRow(matched.expected, wanted[item][i]);
      appendRow(matched.actual, given[item][j]);
    }
    matched.longest += std::max(isFound.size(), isTaken.size());
  }
  return matched;
}

}  // namespace onnxopt::measure
