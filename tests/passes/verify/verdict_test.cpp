#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "passes/measure/comparison.h"
#include "passes/verify/bisection.h"
#include "tests/passes/verify/graphs.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string affine(const std::string& factor, const std::string& offset) {
  return "(float[4000] x) => (logits) <float a = {" + factor + "}, float b = {" + offset +
         "}> { m = Mul(x, a)  logits = Add(m, b) }";
}

/// `third` computes t from x, and the sine of a large multiple of that is scaled by `gain`.
std::string oscillator(const std::string& third, const std::string& gain) {
  return "(float[200] x) => (y) <float three = {3}, float third = {0.33333334}, float off = {0.34},"
         " float rate = {300000}, float gain = {" +
         gain + "}> {" + third + " p = Mul(t, rate)  s = Sin(p)  g = Mul(s, gain)  y = Neg(g) }";
}

}  // namespace

TEST_CASE("the default tolerance goes with an output's magnitude", "[verify]") {
  CHECK(compareGraphs(affine("20", "0"), affine("20", "0.001")).passed);
  CHECK_FALSE(compareGraphs(affine("20", "0"), affine("20", "0.001"), {.rtol = 1e-3}).passed);
  CHECK_FALSE(compareGraphs(affine("0.001", "0"), affine("0.00103", "0")).passed);
  const std::vector<double> masked = {-1e9, -1e9, 2};
  CHECK(scaledTo(*Tensor::fromDoubles(DType::Float, {3}, masked), {0, 1}).absolute == 2);
}

TEST_CASE("a chaotic model is compared in stretches, which a fault does not pass", "[verify]") {
  const std::string original = oscillator("t = Div(x, three)", "1");
  const std::string rounded = oscillator("t = Mul(x, third)", "1");
  const Verdict right = compareGraphs(original, rounded);
  CHECK(right.failure == "");
  CHECK_THAT(right.notes.at(0), ContainsSubstring("stretches"));
  CHECK_FALSE(compareGraphs(original, rounded, {.atol = 1e-4}).passed);

  const Verdict late = compareGraphs(original, oscillator("t = Mul(x, third)", "1.03"));
  CHECK_FALSE(late.passed);
  CHECK(late.firstDifference.value().value == "g");
  const Verdict early = compareGraphs(original, oscillator("t = Mul(x, off)", "1"));
  CHECK_FALSE(early.passed);
  CHECK(early.firstDifference.value().value == "t");
}

TEST_CASE("the first difference is one that reaches the output", "[verify]") {
  const std::string head = "(float[9] x) => (y) <float two = {2}, float one = {1}>";
  // The value a is scaled in one model and not in the other, which b makes up for.
  const Verdict verdict = compareGraphs(
      head + "{ a = Mul(x, two)  b = Neg(a)  c = Sin(b)  y = Abs(c) }",
      head + R"({ a = Neg(x)  b = Mul(a, two)  ["odd"] m = Sin(b) ["bad"] c = Add(m, one)
                  y = Abs(c) })");
  const FirstDifference first = verdict.firstDifference.value();
  CHECK(first.value == "c");
  CHECK(first.node == "bad");
  CHECK(first.op == "Add");
  CHECK(std::abs(first.largestError - 1) < 1e-6);
}

TEST_CASE("a fault beside a mask is found where it is", "[verify]") {
  const auto attention = [](const std::string& scale) {
    return "(float[8,3] x) => (y) <float[3] mask = {0, 0, -3e38}, float k = {" + scale +
           "}> { q = Mul(x, k)  scores = Add(q, mask)  y = Softmax(scores) }";
  };
  CHECK(compareGraphs(attention("1"), attention("1.03")).firstDifference.value().value == "q");
}

TEST_CASE("a result fails if it alone is wrong as deployed", "[verify]") {
  // The runtime merges two quantizers that are neighbours into one with another scale.
  const auto quantizers = [](const std::string& between) {
    return "(float[40] x) => (y) <float s = {0.5}, float t = {0.01}, uint8 z = {128}> {"
           " p = QuantizeLinear(x, s, z)  a = DequantizeLinear(p, s, z)" +
           between + " e = DequantizeLinear(q, t, z)  y = Neg(e) }";
  };
  const std::string apart = quantizers("m = Max(a, a)  q = QuantizeLinear(m, t, z)");
  const std::string adjacent = quantizers("q = QuantizeLinear(a, t, z)");
  const Verdict verdict = compareGraphs(apart, adjacent);
  CHECK(verdict.failureMode == FailureMode::AsDeployed);
  CHECK_THAT(verdict.failure, ContainsSubstring("optimizations on"));
  CHECK(compareGraphs(apart, adjacent, {.asDeployed = false}).passed);

  const Verdict both = compareGraphs(adjacent, adjacent);
  CHECK(both.passed);
  CHECK_THAT(both.notes.at(0), ContainsSubstring("not all was judged"));
}

TEST_CASE("the tolerance widens by how far the original moves as deployed", "[verify]") {
  // Merging the two quantizers moves y by about a quarter of `gain`.
  const auto passes = [](const std::string& gain, const std::string& offset, bool asDeployed) {
    const auto shifted = [&](const std::string& by) {
      return "(float[40] x) => (y) <float s = {0.5}, float t = {0.01}, uint8 z = {128},"
             " float k = {" +
             gain + "}, float b = {" + by + R"(}> {
        p = QuantizeLinear(x, s, z)  a = DequantizeLinear(p, s, z)
        q = QuantizeLinear(a, t, z)  e = DequantizeLinear(q, t, z)
        m = Mul(e, k)  y = Add(m, b) })";
    };
    return compareGraphs(shifted("0"), shifted(offset), {.asDeployed = asDeployed}).passed;
  };
  CHECK(passes("0.0004", "0.0001", true));
  CHECK_FALSE(passes("0.0004", "0.0001", false));
  // It widens up to a cap, and not at all for an original that moves beyond that.
  CHECK(passes("0.002", "0.0004", true));
  CHECK_FALSE(passes("0.002", "0.0015", true));
  CHECK_FALSE(passes("0.02", "0.0004", true));
}

TEST_CASE("reduced precision is held to a relative error", "[verify]") {
  const Verdict near =
      compareGraphs(affine("1", "0"), affine("1.01", "0"), {.maxRelativeError = 0.02});
  CHECK(near.passed);
  CHECK(std::abs(near.outputs.at(0).relativeError.value() - 0.01) < 1e-5);
  CHECK(near.outputs.at(0).cosine.value() > 0.999999);
  CHECK(near.outputs.at(0).top1Agreement == 1);
  const Verdict far =
      compareGraphs(affine("1", "0"), affine("-1", "0"), {.maxRelativeError = 0.02});
  CHECK_THAT(far.failure, ContainsSubstring("relative error is 2, above 0.02"));
  CHECK(far.outputs.at(0).cosine.value() < -0.999999);
  CHECK(far.outputs.at(0).top1Agreement == 0);
  CHECK_FALSE(
      compareGraphs(affine("1", "0"), affine("3e38", "0"), {.maxRelativeError = 1e300}).passed);
}

TEST_CASE("bisection finds each rule that must be left out", "[verify]") {
  using verification::Names;
  const auto blamed = [](const Names& faulty) {
    return verification::bisect({"a", "b", "c", "d", "e"}, [&](const Names& skipped) {
      return std::ranges::all_of(
          faulty, [&](const std::string& name) { return std::ranges::count(skipped, name) > 0; });
    });
  };
  CHECK(blamed({"a"}) == Names{"a"});
  CHECK(blamed({"e"}) == Names{"e"});
  CHECK(blamed({"b", "d"}) == Names{"d", "b"});
  CHECK(blamed({"other"}).empty());
}

}  // namespace onnxopt::testing
