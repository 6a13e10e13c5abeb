#include "passes/precision/blocks/int4.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "ir/tensor/movement.h"
#include "passes/measure/sample_set.h"
#include "passes/precision/int8.h"
#include "passes/runtime/isolated_session.h"
#include "tests/passes/precision/fixtures.h"

namespace onnxopt::precision::tests {
namespace {

/// Sixteen levels for uniform noise lose a fifteenth.
constexpr double kInt4Error = 0.08;

const std::string kProjection = R"((float[T,128] x, float[128,128] w, float[128] wb)
    => (float[T,128] y) { p = MatMul(x, w)  y = Add(p, wb) })";

const std::string kTiedTable = R"((int64[T] ids, float[1056,64] w)
    => (float[T,64] x, float[T,1056] y) { x = Gather(w, ids)  y = Gemm<transB = 1>(x, w) })";

double deployedError(Model& model, const NamedTensors& feed, const NamedTensors& expected) {
  return largestError(expected, IsolatedSession(model, {.asDeployed = true}).run(feed));
}

size_t countOfType(const Model& model, DType dtype) {
  return std::ranges::count(model.constants(), dtype, &Value::dtype);
}

std::shared_ptr<const Smoothing> smoothingOn(Model& model, const NamedTensors& feed) {
  inferTypes(model);
  measure::SampleSet samples;
  samples.add(feed, "sample");
  return std::make_shared<Smoothing>(model, FloatNodes(), samples, 256, measure::Runner());
}

void emitAll(Model& model, Emitter& emitter) {
  inferTypes(model);
  PassReport report;
  emitter.emit(model, {{}, emitter.layersOf(model, {})}, report, [](uint64_t, uint64_t) {});
  checkInvariants(model);
}

/// Rows whose features differ widely in size, and repeat four sources of noise.
TensorPtr correlatedRows(int64_t count, unsigned seed) {
  const std::vector<double> sources = noiseOf(count * 4, 1, seed);
  std::vector<double> numbers = noiseOf(count * 128, 0.1, seed + 1);
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = (numbers[i] + sources[(i / 128 * 4) + (i % 4)]) * (i % 128 < 3 ? 30 : 1);
  return floats({count, 128}, numbers);
}

TEST_CASE("A weight takes under five bits, and is right as deployed", "[precision]") {
  const auto model = modelWithWeights(
      GENERATE(kProjection,
               R"((float[128,T] x, float[160,128] w, float[160] wb) => (float[T,160] y) {
        y = Gemm<transA = 1, transB = 1, alpha = 2.0, beta = 0.5>(x, w, wb) })"),
      21);
  model->irVersion = 9;
  const NamedTensors feed{{"x", noise({128, 128})}};
  const NamedTensors expected = ReferenceSession(*model).run(feed);
  const uint64_t before = constantBytesOf(*model);
  const PassReport report = runPasses(*model, only(Precision::Int4));
  CHECK(constantBytesOf(*model) < (before * 5 / 32) + (32 * 32 * sizeof(float)));
  CHECK(model->irVersion == 10);
  CHECK(mentions(report.notes, "Raised the IR version"));
  CHECK(largestError(expected, ReferenceSession(*model).run(feed)) < kInt4Error);
  runPasses(*model, {});
  CHECK(deployedError(*model, feed, expected) < kInt4Error);
  CHECK(mentions(runPasses(*model, only(Precision::Int4)).warnings, "changed nothing"));
}

TEST_CASE("4 bits ask for their opset", "[precision]") {
  CHECK_THROWS_WITH(runPasses(*modelWithWeights(kProjection, 20), only(Precision::Int4)),
                    Catch::Matchers::ContainsSubstring("add --opset 21"));
}

TEST_CASE("Weights beyond the range of float16 keep their scales", "[precision]") {
  const auto model = modelWithWeights(
      "(float[T,128] x, float[128,128] w) => (float[T,128] y) { y = MatMul(x, w) }", 21);
  setWeight(*model, "w", noise({128, 128}, GENERATE(1e-12, 1e12)));
  CHECK(convertAndRun(*model, only(Precision::Int4), {{"x", noise({4, 128})}}).error < kInt4Error);
}

TEST_CASE("A NaN or an infinity does not become a number in 4 bits", "[precision]") {
  const auto model = modelWithWeights(kProjection, 21);
  const auto smoothing = GENERATE(false, true) ? smoothingOn(*model, {{"x", noise({8, 128})}})
                                               : std::make_shared<Smoothing>();
  emitAll(*model, *blocks::int4Emitter({}, smoothing, false));
  std::vector<double> x = noiseOf(2 * 128, 1, 0);
  x[GENERATE(0, 77, 127)] = GENERATE(std::nan(""), HUGE_VAL);
  IsolatedSession session(*model, {.asDeployed = true});
  const auto y = *session.run({{"x", floats({2, 128}, x)}}).at("y")->toDoubles();
  CHECK(std::none_of(y.begin(), y.begin() + 128, [](double v) { return std::isfinite(v); }));
  CHECK(std::all_of(y.begin() + 128, y.end(), [](double v) { return std::isfinite(v); }));
  CHECK(session.run({{"x", noise({0, 128})}}).at("y")->dims() == Ints{0, 128});
}

TEST_CASE("Smoothing and compensation each lower the error on unseen rows", "[precision]") {
  const NamedTensors unseen{{"x", correlatedRows(32, 7)}};
  const auto errorWith = [&](bool smooths, auto makeEmitter) {
    const auto model = modelWithWeights(kProjection, 21);
    const NamedTensors expected = ReferenceSession(*model).run(unseen);
    emitAll(*model, *makeEmitter(smooths ? smoothingOn(*model, {{"x", correlatedRows(300, 1)}})
                                         : std::make_shared<Smoothing>()));
    return deployedError(*model, unseen, expected);
  };
  const auto int8 = [](const auto& smoothing) { return int8Emitter({}, smoothing); };
  const auto nearest = [](const auto& smoothing) {
    return blocks::int4Emitter({}, smoothing, false);
  };
  const auto compensated = [](const auto& smoothing) {
    return blocks::int4Emitter({}, smoothing, true);
  };
  CHECK(errorWith(true, int8) < 0.7 * errorWith(false, int8));
  const double smoothed = errorWith(true, nearest);
  CHECK(smoothed < 0.7 * errorWith(false, nearest));
  CHECK(errorWith(true, compensated) < 0.5 * smoothed);
}

TEST_CASE("A few rows are no ground for smoothing int8", "[precision]") {
  const auto plain = modelWithWeights(kProjection);
  emitAll(*plain, *int8Emitter({}, std::make_shared<Smoothing>()));
  const auto model = modelWithWeights(kProjection);
  emitAll(*model, *int8Emitter({}, smoothingOn(*model, {{"x", correlatedRows(30, 1)}})));
  CHECK(operatorsOf(*model) == operatorsOf(*plain));
}

TEST_CASE("A normalization's gain absorbs the smoothing", "[precision]") {
  const std::string norm = GENERATE("n = LayerNormalization(x, wg, wb)", "n = Mul(wg, x)",
                                    "n = RMSNormalization(x, wg)");
  const auto model = modelWithWeights(
      "(float[T,128] x, float[128] wg, float[128] wb, float[128,128] w) => (float[T,128] y) {" +
          norm + "  y = MatMul(n, w) }",
      23);
  const NamedTensors feed{{"x", correlatedRows(16, 1)}};
  const NamedTensors expected = ReferenceSession(*model).run(feed);
  const size_t multiplications = countOf(*model, Op::Mul);
  emitAll(*model, *blocks::int4Emitter({}, smoothingOn(*model, feed), false));
  CHECK(countOf(*model, Op::Mul) == multiplications);
  CHECK(deployedError(*model, feed, expected) < kInt4Error);
}

TEST_CASE("A tied table is stored once, with its likeliest tokens in 8 bits", "[precision]") {
  const auto model = modelWithWeights(kTiedTable, 21);
  setWeight(*model, "w", noise({1056, 64}, 2));
  const uint64_t before = constantBytesOf(*model);
  // Each of these tokens predicts itself.
  const NamedTensors seen{{"ids", Tensor::list(Ints{1055, 500, 3})}};
  const NamedTensors others{{"ids", Tensor::list(Ints{-2, 0, 7, 600})}};
  const NamedTensors expected = ReferenceSession(*model).run(seen);
  const NamedTensors expectedOthers = ReferenceSession(*model).run(others);
  emitAll(*model, *blocks::int4Emitter({}, smoothingOn(*model, seen), true));
  runPasses(*model, {.foldLimit = 0});
  CHECK(constantBytesOf(*model) < before / 4);
  CHECK(largestError({{"x", expected.at("x")}}, ReferenceSession(*model).run(seen)) < 0.01);
  CHECK(deployedError(*model, others, expectedOthers) < 2 * kInt4Error);
  CHECK(ReferenceSession(*model).run({{"ids", Tensor::list({})}}).at("x")->dims() == Ints{0, 64});
}

TEST_CASE("The branches of a merged decoder share a 4-bit weight", "[precision]") {
  const auto model = modelWithWeights(R"((float[T,1024] x, bool c, float[1024,128] w)
      => (float[T,128] y) {
        y = If(c) <then_branch = t () => (float[T,128] p) { a = Relu(x)  p = MatMul(a, w) },
                   else_branch = e () => (float[T,128] q) { b = Neg(x)  q = MatMul(b, w) }> })",
                                      21);
  const auto feedOf = [](double flag) {
    return NamedTensors{{"x", noise({8, 1024})}, {"c", Tensor::scalar(DType::Bool, flag)}};
  };
  const NamedTensors feed = feedOf(GENERATE(0, 1));
  const NamedTensors expected = ReferenceSession(*model).run(feed);
  const uint64_t before = constantBytesOf(*model);
  const auto smoothing = smoothingOn(*model, feedOf(1));
  CHECK(smoothing->of(constantNamed(*model, "w")->constant(), false) != nullptr);
  emitAll(*model, *blocks::int4Emitter({}, smoothing, false));
  runPasses(*model, {});
  CHECK(constantBytesOf(*model) < before / 4);
  CHECK(deployedError(*model, feed, expected) < 1.5 * kInt4Error);
}

TEST_CASE("What has no fast form in blocks gets 8 bits", "[precision]") {
  const auto model = modelWithWeights(
      GENERATE("(float[T,130] x, float[130,128] w) => (float[T,128] y) { y = MatMul(x, w) }",
               R"((float[T,128] x, float[128,128] w) => (float[T,128] y) {
                    h = MatMul(x, w)  y = MatMul(h, w) })",
               "(int64[T] i, float[512,64] w) => (float[T,64] y) { y = Gather(w, i) }"),
      21);
  runPasses(*model, only(Precision::Int4));
  CHECK(countOfType(*model, DType::Int8) == 1);
  CHECK(countOfType(*model, DType::UInt4) == 0);
}

}  // namespace
}  // namespace onnxopt::precision::tests
