#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "ir/tensor/movement.h"
#include "passes/runtime/isolated_session.h"
#include "tests/passes/precision/fixtures.h"

namespace onnxopt::precision::tests {
namespace {

constexpr double kInt8Error = 0.015;

const std::string kLinear = R"((float[B,T,128] x, float[128,512] w, float[512] wb)
    => (float[B,T,512] y) { p = MatMul(x, w)  y = Add(p, wb) })";

TEST_CASE("A product runs in 8 bits, in a quarter of the space", "[precision]") {
  const auto model = modelWithWeights(kLinear, GENERATE(11, 13, 18, 23));
  const uint64_t before = constantBytesOf(*model);
  CHECK(convertAndRun(*model, only(Precision::Int8), {{"x", noise({2, 5, 128})}}).error <
        kInt8Error);
  CHECK(countOf(*model, Op::MatMulInteger) == 1);
  CHECK(constantBytesOf(*model) < before * 0.28);

  ReferenceSession session(*model);
  CHECK(session.run({{"x", noise({2, 0, 128})}}).at("y")->dims() == Ints{2, 0, 512});
  const TensorPtr zeros = floats({1, 1, 128}, std::vector<double>(128));
  CHECK(session.run({{"x", zeros}}).at("y")->toDoubles() ==
        constantNamed(*model, "wb")->constant()->toDoubles());

  const std::string once = operatorsOf(*model);
  CHECK(mentions(runPasses(*model, only(Precision::Int8)).warnings, "changed nothing"));
  CHECK(operatorsOf(*model) == once);
}

TEST_CASE("An int8 product is right as deployed, and after optimizing again", "[precision]") {
  const auto model = modelWithWeights(GENERATE(
      kLinear, "(float[B,T,128] x, float[128,512] w) => (float[B,T,512] y) { y = MatMul(x, w) }"));
  const NamedTensors feed{{"x", noise({2, 5, 128}, 10)}};
  const NamedTensors expected = ReferenceSession(*model).run(feed);
  for (const PassOptions& options :
       {only(Precision::Int8), PassOptions(), only(Precision::Float16)}) {
    runPasses(*model, options);
    CHECK(largestError(expected, IsolatedSession(*model, {.asDeployed = true}).run(feed)) <
          kInt8Error);
  }
}

TEST_CASE("No Split comes between an int8 product and its scales", "[precision]") {
  const auto model = modelWithWeights(R"((float[T,128] x, float[128,128] w1, float[128,128] w2)
      => (float[T,128] y) { a = MatMul(x, w1)  b = MatMul(x, w2)  y = Mul(a, b) })");
  runPasses(*model, {.precision = {.type = Precision::Int8}});
  CHECK(countOf(*model, Op::MatMulInteger) == 2);
}

TEST_CASE("A row's int8 result does not depend on its neighbours", "[precision]") {
  const auto model = modelWithWeights(kLinear);
  runPasses(*model, only(Precision::Int8));
  ReferenceSession session(*model);
  const TensorPtr row = noise({1, 1, 128});
  const TensorPtr both = concatenated(std::vector{row, noise({1, 1, 128}, 1e6, 1)}, 1);
  CHECK(sameContents(*sliced(session.run({{"x", both}}).at("y"), 1, 0, 1),
                     *session.run({{"x", row}}).at("y")));
}

TEST_CASE("An outlier does not round the other features away", "[precision]") {
  const auto model = modelWithWeights(kLinear);
  std::vector<double> weights = noiseOf(128 * 512, 0.2, 1);
  std::fill_n(weights.begin(), 512, 0);
  setWeight(*model, "w", floats({128, 512}, weights));
  std::vector<double> x = noiseOf(128, 1, 2);
  x[0] = 20;
  const double error =
      convertAndRun(*model, only(Precision::Int8), {{"x", floats({1, 1, 128}, x)}}).error;
  CHECK(error < 0.07);
}

TEST_CASE("An input is rotated only where its products are wide enough to afford it",
          "[precision]") {
  const auto model = modelWithWeights(R"(
      (float[1,64] x, float[64,256] w1, float[64,256] w2, float[256,256] w3) => (float[1,256] y) {
        a = MatMul(x, w1)  b = MatMul(x, w2)  s = Add(a, b)  y = MatMul(s, w3) })");
  runPasses(*model, only(Precision::Int8));
  CHECK(countOf(*model, Op::MatMulInteger) == 3);
  CHECK(countOf(*model, Op::MatMul) == 1);
}

TEST_CASE("The largest operands do not saturate", "[precision]") {
  // So narrow a product is not rotated, and every step is at its limit.
  const auto model = modelWithWeights(
      "(float[1,129] x, float[129,128] w) => (float[1,128] y) { y = MatMul(x, w) }");
  setWeight(*model, "w", floats({129, 128}, std::vector<double>(129 * 128, 1)));
  const NamedTensors feed{{"x", floats({1, 129}, std::vector<double>(129, 1))}};
  runPasses(*model, only(Precision::Int8));
  REQUIRE(countOf(*model, Op::MatMulInteger) == 1);
  const TensorPtr y = IsolatedSession(*model, {.asDeployed = true}).run(feed).at("y");
  CHECK(std::abs(*y->uniformValue() / 129 - 1) < 0.01);
}

TEST_CASE("Every spelling of a product is quantized", "[precision]") {
  const auto model = modelWithWeights(R"(
      (float[128,3] a, float[128] v, int64[R] target, float[512,128] w, float[512] wb, float[128,520] w2)
      => (float[3,512] g, float[512] m, float[] u) {
        g = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(a, w, wb)
        t = Transpose(w)  m = MatMul(v, t)
        unranked = Reshape(a, target)  u = MatMul(unranked, w2)
      })");
  const NamedTensors feed{
      {"a", noise({128, 3})}, {"v", noise({128})}, {"target", Tensor::list(Ints{1, 3, 128})}};
  CHECK(convertAndRun(*model, only(Precision::Int8), feed).error < kInt8Error);
  CHECK(countOf(*model, Op::MatMulInteger) == 3);
  CHECK(constantBytesOf(*model) < 128 * (512 + 520) * 1.2);
}

TEST_CASE("A float16 model is quantized too", "[precision]") {
  const auto model = modelWithWeights(R"((int64[3] ids, float16[256,128] wt, float16[128,128] w)
      => (float16[3,128] y) { x = Gather(wt, ids)  y = MatMul(x, w) })");
  CHECK(
      convertAndRun(*model, only(Precision::Int8), {{"ids", Tensor::list(Ints{0, 9, -1})}}).error <
      kInt8Error);
  CHECK(constantBytesOf(*model) < 384 * 128 * 1.1);
}

TEST_CASE("Products of one input share its quantization, in each graph", "[precision]") {
  const auto model = modelWithWeights(R"(
      (float[4,128] x, bool c, float[128,128] w1, float[128,128] w2) => (float[4,128] y) {
        a = MatMul(x, w1)  b = MatMul(x, w2)  s = Add(a, b)
        y = If(c) <then_branch = t () => (float[4,128] r) { r = MatMul(s, w1) },
                   else_branch = e () => (float[4,128] r) { r = MatMul(s, w2) }>
      })");
  const NamedTensors feed{{"x", noise({4, 128})},
                          {"c", Tensor::scalar(DType::Bool, GENERATE(0, 1))}};
  CHECK(convertAndRun(*model, only(Precision::Int8), feed).error < 2 * kInt8Error);
  CHECK(countOf(*model, Op::MatMulInteger) == 4);
  CHECK(countOf(*model, Op::QuantizeLinear) == 3);
  CHECK(constantBytesOf(*model) < 2 * 128 * 128 * 1.1);
}

TEST_CASE("A tied table is stored once", "[precision]") {
  const std::string head =
      GENERATE("y = Gemm<transB = 1>(x, w)", "t = Transpose(w) y = MatMul(x, t)");
  const auto model = modelWithWeights(
      "(int64[T] ids, float[520,64] w) => (float[T,64] x, float[T,520] y) { x = Gather(w, ids) " +
          head + "}",
      GENERATE(13, 18));
  const NamedTensors feed{{"ids", Tensor::list(Ints{519, 0, -3})}};
  CHECK(convertAndRun(*model, only(Precision::Int8), feed).error < kInt8Error);
  CHECK(constantBytesOf(*model) < 520 * 64 * 1.15);
}

TEST_CASE("A tied table serves a batch without flattening it", "[precision]") {
  const std::string flattening =
      GENERATE("rows = Flatten<axis = 2>(x)",
               "flat = Constant<value_ints = [-1, 64]>()  rows = Reshape(x, flat)");
  const auto model = modelWithWeights(R"(
      (int64[B,T] ids, float[520,64] w) => (float[B,T,64] x, float[B,T,520] y) {
        x = Gather(w, ids)  )" + flattening +
                                      R"(  p = Gemm<transB = 1>(rows, w)
        sizes = Shape(ids)  last = Constant<value_ints = [520]>()
        target = Concat<axis = 0>(sizes, last)  y = Reshape<allowzero = 1>(p, target)
      })");
  const auto ids = [](const Ints& dims, const Ints& numbers) {
    return NamedTensors{{"ids", Tensor::fromInts(DType::Int64, dims, numbers)}};
  };
  CHECK(convertAndRun(*model, only(Precision::Int8), ids({2, 2}, {519, 0, -3, 7})).error <
        kInt8Error);
  CHECK(model->graph().returnNode().input(1)->producerIf(Op::Reshape) == nullptr);
  CHECK(ReferenceSession(*model).run(ids({2, 0}, {})).at("y")->dims() == Ints{2, 0, 520});
}

TEST_CASE("Tables and filters are stored in 8 bits", "[precision]") {
  const auto model = modelWithWeights(R"(
      (int64[T] ids, float[1,16,5,5] x, float[512,64] wt, float[512,64] wp, float[64,16,3,3] wc)
      => (float[T,64] e, float[2,64] p, float[1,64,3,3] y) <int64[1] from = {0}, int64[1] to = {2}> {
        e = Gather(wt, ids)  p = Slice(wp, from, to, from)  y = Conv(x, wc)
      })");
  const uint64_t before = constantBytesOf(*model);
  const Outcome outcome =
      convertAndRun(*model, only(Precision::Int8),
                    {{"ids", Tensor::list(Ints{5, 7})}, {"x", noise({1, 16, 5, 5})}});
  CHECK(outcome.error < kInt8Error);
  CHECK(constantBytesOf(*model) < before * 0.27);
  CHECK(countOf(*model, Op::Conv) == 1);
  CHECK(mentions(outcome.report.notes, "still compute in float: 1"));
}

TEST_CASE("What would lose in 8 bits stays", "[precision]") {
  const std::string graph = GENERATE(
      "(float[1,4096] x, float[4096,8] w) => (float[1,8] y) { y = MatMul(x, w) }",
      "(float[1,64] x, float[64,64] w) => (float[1,64] y) { y = MatMul(x, w) }",
      "(int64[1] i, float[512,64] w) => (float[1,64] y) { angles = Gather(w, i) y = Sin(angles) }",
      "(int64[1] i, float[512,64] w) => (float[1,64] y, float[512,64] z) { y = Gather(w, i) z = "
      "Neg(w) }",
      R"((uint8[1,128] q, float[128,128] w) => (float[1,128] y) <float s = {0.1}> {
           x = DequantizeLinear(q, s)  y = MatMul(x, w) })");
  const auto model = modelWithWeights(graph);
  const std::string before = operatorsOf(*model);
  CHECK(mentions(runPasses(*model, only(Precision::Int8)).warnings, "changed nothing"));
  CHECK(operatorsOf(*model) == before);
}

TEST_CASE("An opset that is too old names the option", "[precision]") {
  CHECK_THROWS_WITH(runPasses(*modelWithWeights(kLinear, 9), only(Precision::Int8)),
                    Catch::Matchers::ContainsSubstring("add --opset 11"));
  CHECK_THROWS_WITH(runPasses(*modelWithWeights(kLinear, 6), only(Precision::Float16)),
                    Catch::Matchers::ContainsSubstring("add --opset 7"));
}

TEST_CASE("A NaN stays a NaN, in its own row", "[precision]") {
  const auto model = modelWithWeights(
      "(float[T,128] x, float[128,128] w) => (float[T,128] y) { y = MatMul(x, w) }");
  runPasses(*model, only(Precision::Int8));
  REQUIRE(countOf(*model, Op::MatMulInteger) == 1);
  std::vector<double> x = noiseOf(129 * 128, 1, 2);
  for (size_t row = 0; row < 128; ++row) x[(row * 128) + row] = std::nan("");
  const auto y = *ReferenceSession(*model).run({{"x", floats({129, 128}, x)}}).at("y")->toDoubles();
  CHECK(std::ranges::count_if(y, [](double each) { return std::isnan(each); }) == 128 * 128);
}

TEST_CASE("The products behind a logarithm stay in float", "[precision]") {
  const auto [tail, converted] = GENERATE(table<std::string, size_t>({
      {"p = Mul(h, h)  b = MatMul(p, w2)  m = Max(b, least)  y = Log(m)", 0},
      {"p = Relu(h)  b = MatMul(p, w2)  m = Max(b, least)  y = Log(m)", 1},
      {"p = Mul(h, h)  b = MatMul(p, w2)  m = Softmax(b)  y = Log(m)", 2},
  }));
  const auto model = modelWithWeights(
      "(float[T,128] x, float[128,128] w1, float[128,128] w2) => (float[T,128] y) "
      "<float least = {1e-10}> { h = MatMul(x, w1) " +
      tail + "}");
  runPasses(*model, only(Precision::Int8));
  CHECK(countOf(*model, Op::MatMulInteger) == converted);
}

TEST_CASE("Each output channel of a stored weight has its own scale", "[precision]") {
  // The weight is [64, 32, 4] or [2, 64, 64], and every other output channel is faint.
  const auto [layer, dims, stride] = GENERATE(table<std::string, Ints, size_t>({
      {"a = ConvTranspose(x, w)  y = Transpose<perm = [0, 2, 1]>(a)", {64, 32, 4}, 4},
      {"a = ConvTranspose<group = 2>(x, w)  y = Transpose<perm = [0, 2, 1]>(a)", {64, 32, 4}, 4},
      {"y = MatMul(x, w)", {2, 64, 64}, 1},
  }));
  const auto model =
      modelWithWeights("(float[2,64,64] x, float[1] w) => (float[] y) {" + layer + "}");
  std::vector<double> weights = noiseOf(*elementCountOf(dims), 1, 4);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] *= i / stride % 2 == 1 ? 1e-4 : 1;
  setWeight(*model, "w", floats(dims, weights));
  const NamedTensors feed{{"x", noise({2, 64, 64})}};
  const TensorPtr expected = ReferenceSession(*model).run(feed).at("y");
  runPasses(*model, only(Precision::Int8));
  CHECK(constantBytesOf(*model) < weights.size() * 2);
  measure::Deviation deviation;
  deviation.add(*expected, *ReferenceSession(*model).run(feed).at("y"));
  CHECK(deviation.error() < 0.01);
}

}  // namespace
}  // namespace onnxopt::precision::tests
