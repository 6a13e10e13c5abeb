#include "ir/dim.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <random>

namespace onnxopt {
namespace {

TEST_CASE("dimensions are polynomials in a normal form", "[dim]") {
  DimTable table;
  const Dim n = table.symbol("n");
  const Dim m = table.symbol("m");
  CHECK(((n + m) * (n - m)).toString() == "n*n - m*m");
  CHECK(n * 2 + m - n - n == m);
  CHECK(table.symbol("n") == n);
  CHECK(table.symbol("") != table.symbol(""));
  CHECK(Dim() != Dim());
  CHECK_FALSE((Dim(std::numeric_limits<int64_t>::max()) + 1).isKnown());
  CHECK_FALSE((n * std::numeric_limits<int64_t>::max() * 2).isKnown());
}

TEST_CASE("division is exact where it can be", "[dim]") {
  DimTable table;
  const Dim n = table.symbol("n");
  const Dim m = table.symbol("m");
  CHECK(exactDiv(n * (m + 3) * 24, (m + 3) * 8) == n * 3);
  CHECK_FALSE(exactDiv(n * 3, 2).isKnown());
  CHECK(floorDiv(n * 4 + 7, 2) == n * 2 + 3);
  CHECK(floorDiv(floorDiv(n + 1, 2) + 1, 2) == floorDiv(n + 3, 4));
  CHECK(floorDiv(-7, 2) == -4);
  CHECK_FALSE(floorDiv(n, 0).isKnown());
  CHECK_FALSE(floorDiv(n, m - 1).isKnown());
}

TEST_CASE("a symbol is not negative, and positive only once that is learned", "[dim]") {
  DimTable table;
  const Dim n = table.symbol("n");
  const Dim m = table.symbol("m");
  CHECK(max(n, 0) == n);
  CHECK(min(n, 1) != 1);
  CHECK(provablyLessEqual(min(n, 512), n));
  CHECK_FALSE(table.assumeNonZero(n + m));
  CHECK(table.assumeNonZero(n * m * 4));
  CHECK(min(n, 1) == 1);
  CHECK_FALSE(table.assumeNonZero(m));
}

TEST_CASE("broadcasting keeps different symbols apart", "[dim]") {
  DimTable table;
  const Dim n = table.symbol("n");
  const Dim m = table.symbol("m");
  CHECK(broadcast(n, 1) == n);
  CHECK(broadcast(n, 5) == 5);
  CHECK(broadcast(n, min(n, 512)) == n);
  CHECK(broadcast(n, m) != n);
  CHECK(broadcast(n, m) != m);
  CHECK(broadcast(broadcast(m, n), n) == broadcast(n, m));
}

/// A symbolic expression over one symbol, beside its value as plain arithmetic gives it.
struct Twin {
  Dim symbolic;
  double value;
};

Twin combineAtRandom(const Twin& a, const Twin& b, std::mt19937& random) {
  switch (random() % 6) {
    case 0:
      return {a.symbolic + b.symbolic, a.value + b.value};
    case 1:
      return {a.symbolic - b.symbolic, a.value - b.value};
    case 2:
      return {a.symbolic * b.symbolic, a.value * b.value};
    case 3:
      return {min(a.symbolic, b.symbolic), std::min(a.value, b.value)};
    case 4:
      return {max(a.symbolic, b.symbolic), std::max(a.value, b.value)};
    default:
      return b.value == 0 ? a
                          : Twin{floorDiv(a.symbolic, b.symbolic), std::floor(a.value / b.value)};
  }
}

TEST_CASE("simplified expressions, bounds and proofs agree with arithmetic", "[dim]") {
  std::mt19937 random(1);
  int checked = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    DimTable table;
    const auto size = static_cast<double>(random() % 9);
    std::vector<Twin> pool{
        {table.symbol("n"), size}, {table.symbol("m"), size}, {2, 2}, {3, 3}, {-1, -1}};
    for (int step = 0; step < 6; ++step) {
      const Twin a = pool[random() % pool.size()];
      const Twin result = combineAtRandom(a, pool[random() % pool.size()], random);
      if (!result.symbolic.isKnown() || std::abs(result.value) > 1e6) continue;
      const bool agrees =
          result.symbolic.estimate(size) == result.value &&
          static_cast<double>(result.symbolic.lowerBound()) <= result.value &&
          static_cast<double>(result.symbolic.upperBound()) >= result.value &&
          (!provablyLessEqual(a.symbolic, result.symbolic) || a.value <= result.value);
      if (!agrees) FAIL(result.symbolic.toString() << " is wrong at " << size);
      pool.push_back(result);
      ++checked;
    }
  }
  CHECK(checked > 15000);
}

TEST_CASE("a broadcast is the same however its operands are grouped", "[dim]") {
  DimTable table;
  const Dim a = table.symbol("a");
  const Dim b = table.symbol("b");
  const Dim c = table.symbol("c");
  CHECK(broadcast(broadcast(a, b), c) == broadcast(a, broadcast(c, b)));
  CHECK(broadcast(broadcast(a, b), a) == broadcast(b, a));
  CHECK(zeroImpliesZero(a, broadcast(a, b)));
  CHECK_FALSE(zeroImpliesZero(broadcast(a, b), a));
}

TEST_CASE("facts hold until they are retracted", "[dim]") {
  DimTable table;
  const Dim a = table.symbol("a");
  const Dim b = table.symbol("b");
  const Dim s = table.symbol("s");
  const Dim t = table.symbol("t");
  CHECK_FALSE(table.assumeEqual(a * s, b * s));
  table.assumeNonZero(a * s);
  const size_t kept = table.factCount();
  CHECK(table.assumeEqual(broadcast(a, b) * broadcast(s, t), a * s));
  table.assumeEqual(broadcast(a, b) * broadcast(s, t), a * s);
  CHECK(broadcast(t, s) == s);
  CHECK(simplified(b) != a);
  CHECK(table.assumeEqual(b + s, a + s));
  CHECK(simplified(b * 2) == a * 2);
  table.retractFacts(kept);
  CHECK(broadcast(t, s) != s);
  CHECK(simplified(b) == b);
  CHECK(a.isPositive());
  CHECK_FALSE(b.isPositive());
}

}  // namespace
}  // namespace onnxopt
