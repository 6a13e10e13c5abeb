#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>

#include "passes/precision/calibration.h"
#include "passes/precision/float16.h"
#include "passes/precision/layer_search.h"
#include "tests/passes/precision/fixtures.h"

namespace onnxopt::precision::tests {
namespace {

const std::string kThreeLayers = R"(
    (float[T,128] x, float[128,128] w1, float[128,128] w2, float[128,128] w3) => (float[T,128] y) {
      [first] a = MatMul(x, w1)  [second] b = Gemm(a, w2)  y = MatMul(b, w3) })";

void ignoreProgress(uint64_t /*done*/, uint64_t /*total*/) {}

std::string floatWeightsOf(const Model& model) {
  std::string names;
  for (const Value* constant : model.constants()) {
    if (constant->dtype() == DType::Float && constant->constant()->elementCount() == 128 * 128)
      names += constant->name;
  }
  return names;
}

TEST_CASE("A layer is kept by its name, operator, result or weight", "[precision]") {
  const Precision type = GENERATE(Precision::Int8, Precision::Float16);
  const auto model = modelWithWeights(kThreeLayers);
  runPasses(*model, only(type, {GENERATE("second", "Gemm", "b", "w2"), "Conv"}));
  CHECK(floatWeightsOf(*model) == "w2");
  CHECK_THROWS_WITH(runPasses(*modelWithWeights(kThreeLayers), only(type, {"secnod"})),
                    Catch::Matchers::ContainsSubstring("did you mean 'second'"));
}

TEST_CASE("A weight that is missing or not finite stays, with a warning", "[precision]") {
  const auto model = modelWithWeights(kThreeLayers, 21);
  setWeight(*model, "w1",
            std::make_shared<const Tensor>(DType::Float, Ints{128, 128}, Tensor::Missing()));
  std::vector<double> numbers = noiseOf(128 * 128, 1, 0);
  numbers.back() = GENERATE(std::numeric_limits<double>::infinity(), std::nan(""));
  setWeight(*model, "w3", floats({128, 128}, numbers));
  const PassReport report =
      runPasses(*model, only(GENERATE(Precision::Int4, Precision::Int8, Precision::Float16)));
  CHECK(floatWeightsOf(*model) == "w1w3");
  CHECK(mentions(report.warnings, "missing: 'w1'"));
  CHECK(mentions(report.warnings, "not finite: 'w3'"));
}

TEST_CASE("Progress rises to its total", "[precision]") {
  PassOptions options = only(GENERATE(Precision::Int8, Precision::Float16));
  std::vector<double> shares;
  options.progress = [&](std::string_view, uint64_t done, uint64_t total) {
    shares.push_back(static_cast<double>(done) / static_cast<double>(total));
  };
  runPasses(*modelWithWeights(kThreeLayers), options);
  REQUIRE(shares.size() > 3);
  CHECK(std::ranges::is_sorted(shares));
  CHECK(std::ranges::count(shares, 1.0) == 1);
}

TEST_CASE("Samples show what overflows, in any graph", "[precision]") {
  const std::string work =
      "h = MatMul(x, w1) n = Neg(h) big = Mul(h, n) r = Div(big, k) y = MatMul(r, w2)";
  const std::string graph =
      GENERATE_COPY(work + " out = Identity(y)",
                    "out = If(c) <then_branch = t () => (float[2,8] y) {" + work +
                        "}, else_branch = e () => (float[2,8] z) { z = Neg(x) }>",
                    "out = Loop(one, c, x) <body = b (int64 i, bool go, float[2,8] s) => (bool on, "
                    "float[2,8] y) {"
                    "on = Identity(go) " +
                        work + "}>");
  const auto model = modelWithWeights(
      "(float[2,8] x, bool c, float[8,8] w1, float[8,8] w2) => (float[2,8] out)"
      "<float k = {100}, int64 one = {1}> {" +
      graph + "}");
  measure::SampleSet samples;
  samples.add({{"x", noise({2, 8})}, {"c", Tensor::scalar(DType::Bool, 0)}}, "small");
  samples.add({{"x", noise({2, 8}, 2000)}, {"c", Tensor::scalar(DType::Bool, 1)}}, "large");
  const NamedTensors expected = ReferenceSession(*model).run(samples.feed(1));
  inferTypes(*model);
  const bool measures = GENERATE(false, true);
  FloatNodes kept;
  if (measures) CHECK(keepValuesOutOfRange(*model, samples, {}, kept) == 1);
  PassReport report;
  float16Emitter({})->emit(*model, {kept}, report, ignoreProgress);
  CHECK((largestError(expected, runWithRealHalves(*model, samples.feed(1))) < 0.003) == measures);
  CHECK(computedTypeOf(*model, "h") == DType::Float16);
}

TEST_CASE("The search finds a few layers among many in few trials", "[precision]") {
  std::vector<uint64_t> costs(1000, 10);
  std::vector<double> squares(1000, 1e-4);
  squares[3] = squares[517] = squares[998] = 1;
  size_t trials = 0;
  const auto errorWith = [&](std::span<const size_t> converted) {
    ++trials;
    double sum = 0;
    for (const size_t layer : converted) sum += squares[layer];
    return std::sqrt(sum);
  };
  const auto keptFor = [&](double bound) {
    return chooseKeptLayers(
        costs, {errorWith, [&](auto converted) { return errorWith(converted) <= bound; }});
  };
  std::vector<size_t> kept = keptFor(0.5);
  std::ranges::sort(kept);
  CHECK(kept == std::vector<size_t>{3, 517, 998});
  CHECK(trials <= mostTrialsFor(1000));
  CHECK(trials < 110);

  // The first layer is the best buy, but the second is enough.
  costs = {1000, 10, 10};
  squares = {200, 1, 0.5};
  CHECK(keptFor(std::sqrt(200.7)) == std::vector<size_t>{1});

  // Nothing helps, which the second trial shows.
  trials = 0;
  CHECK(keptFor(-1).size() == 3);
  CHECK(trials == 2);
}

}  // namespace
}  // namespace onnxopt::precision::tests
