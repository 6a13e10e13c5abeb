#include <bit>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "passes/precision/min_cut.h"
#include "tests/passes/precision/fixtures.h"

namespace onnxopt::precision::tests {
namespace {

constexpr double kHalfError = 0.003;

/// `body` reads h, which is x times a matrix of noise, and gives y, which meets another.
std::unique_ptr<Model> betweenLayers(const std::string& inputs, const std::string& constants,
                                     const std::string& body) {
  return modelWithWeights("(float[T,8] x, float[8,8] w1, float[8,8] w2" + inputs +
                          ") => (float[] out) <int64[1] last = {-1}" + constants +
                          "> { h = MatMul(x, w1) " + body + " out = MatMul(y, w2) }");
}

double halfErrorOf(Model& model, const NamedTensors& feed) {
  return convertAndRun(model, only(Precision::Float16), feed).error;
}

TEST_CASE("The tests' float16 arithmetic does overflow", "[precision]") {
  const auto model = modelWithGraph(R"((float[1] x) => (float[1] y) {
      h = Cast<to = 10>(x)  s = Mul(h, h)  r = Sqrt(s)  y = Cast<to = 1>(r) })");
  CHECK(
      std::isinf(*runWithRealHalves(*model, {{"x", floats({1}, {300})}}).at("y")->uniformValue()));
}

TEST_CASE("Layers and what lies between them become float16, with two Casts", "[precision]") {
  const auto model = modelWithWeights(R"(
      (float[T,128] x, float[128,128] w1, float[128] wb, float[128] wg, float[128,128] w2)
      => (float[T,128] y, int64[2] size) {
        p = MatMul(x, w1)  b = Add(p, wb)  r = Relu(b)  n = LayerNormalization<epsilon = 1e-12>(r, wg)
        size = Shape(n)  zeros = ConstantOfShape(size)  m = Max(n, zeros)  y = MatMul(m, w2)
      })");
  const uint64_t before = constantBytesOf(*model);
  CHECK(halfErrorOf(*model, {{"x", noise({3, 128})}}) < kHalfError);
  CHECK(countOf(*model, Op::Cast) == 2);
  CHECK(constantBytesOf(*model) == before / 2);
  const std::string once = operatorsOf(*model);
  runPasses(*model, only(Precision::Float16));
  CHECK(operatorsOf(*model) == once);
}

TEST_CASE("A cut has the fewest nets, and leans to float", "[precision]") {
  std::mt19937 engine(1);
  for (int round = 0; round < 50; ++round) {
    std::vector<Net> nets(9);
    for (auto& net : nets) {
      for (size_t i = 2 + (engine() % 2); i > 0; --i) net.push_back(engine() % 8);
    }
    // Vertex 0 is Half, vertex 7 is Float, and a bit of `halves` is set for each that is Half.
    const auto costOf = [&](unsigned halves) {
      const auto isCut = [&](const Net& net) {
        return std::ranges::any_of(
            net, [&](uint32_t i) { return (halves >> i ^ halves >> net[0]) & 1U; });
      };
      return std::pair(std::ranges::count_if(nets, isCut), std::popcount(halves));
    };
    auto best = costOf(1);
    for (unsigned halves = 1; halves < 128; halves += 2) best = std::min(best, costOf(halves));
    std::vector<Side> sides(8, Side::Either);
    sides.front() = Side::Half;
    sides.back() = Side::Float;
    cutFewestNets(sides, nets);
    unsigned halves = 0;
    for (unsigned i = 0; i < 8; ++i) halves |= sides[i] == Side::Half ? 1U << i : 0;
    REQUIRE(costOf(halves) == best);
  }
}

TEST_CASE("Wide values stay in float until they are back in range", "[precision]") {
  const std::string body = GENERATE(
      // Normalizations, spelled out.
      "s = Pow(h, two) m = ReduceMean(s, last) e = Add(m, tiny) r = Sqrt(e) y = Div(h, r)",
      "s = Mul(h, h) m = ReduceSum(s, last) e = Max(m, tiny) r = Sqrt(e) i = Reciprocal(r) y = "
      "Mul(h, i)",
      "n = ReduceL2(h, last) e = Clip(n, tiny) y = Div(h, e)",
      // A softmax of its own, a softplus, and a constant that float16 lacks.
      "t = Mul(h, small) e = Exp(t) s = ReduceSum(e, last) y = Div(e, s)", "y = Softplus(h)",
      "b = Mul(h, huge) s = Add(b, b) y = Div(s, huge) ");
  const auto model = betweenLayers(
      "", ", float two = {2}, float tiny = {1e-12}, float small = {0.02}, float huge = {1e9}",
      body);
  std::vector<double> x = noiseOf(24, 2000, 3);
  std::fill_n(x.begin(), 8, 0);
  CAPTURE(body);
  CHECK(halfErrorOf(*model, {{"x", floats({3, 8}, x)}}) < 3 * kHalfError);
  CHECK(computedTypeOf(*model, "h") == DType::Float16);
}

TEST_CASE("A long sum stays in float", "[precision]") {
  const auto model = betweenLayers("", ", int64[1] first = {0}, float count = {4000}", R"(
      a = Abs(h)  long = ReduceSum(a, first)  mean = Div(long, count)
      y = Add(a, mean))");
  CHECK(halfErrorOf(*model, {{"x", noise({4000, 8}, 200)}}) < kHalfError);
  CHECK(computedTypeOf(*model, "long") == DType::Float);
}

TEST_CASE("Positions and angles keep every digit", "[precision]") {
  const std::string source = GENERATE("p = Cast<to = 1>(positions)", "p = Identity(times)");
  const auto model =
      betweenLayers(", int64[T,1] positions, float[T,1] times",
                    ", float[1,8] frequencies = {1, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01, 0.001}",
                    source + " angles = MatMul(p, frequencies) c = Cos(angles) y = Mul(h, c)");
  const NamedTensors feed{{"x", noise({2, 8})},
                          {"positions", Tensor::fromInts(DType::Int64, {2, 1}, Ints{4097, 70001})},
                          {"times", floats({2, 1}, {4097, 70001})}};
  CHECK(halfErrorOf(*model, feed) < kHalfError);
  CHECK(computedTypeOf(*model, "y") == DType::Float16);
}

TEST_CASE("Resize's scales stay float", "[precision]") {
  const auto model = modelWithWeights(R"((float[1,2,5,5] x, float[2,2,1,1] w) => (float[] y)
      <float[4] scales = {1, 1, 1.2, 1.2}> {
        a = Conv(x, w)  r = Resize(a, "", scales)  y = Conv(r, w) })");
  CHECK(halfErrorOf(*model, {{"x", noise({1, 2, 5, 5})}}) < kHalfError);
  CHECK(countOf(*model, Op::Cast) == 2);
}

TEST_CASE("Masks are clamped, so that a masked row is not NaN", "[precision]") {
  const std::string masking = GENERATE(
      "m = Cast<to = 1>(masked) bias = Mul(m, lowest) s = Add(h, bias)",
      "m = Cast<to = 9>(masked) s = Where(m, lowest, h)",
      R"(m = Cast<to = 9>(masked) size = Shape(h) fill = ConstantOfShape<value = float[1] {-1e9}>(size)
         bias = Where(m, fill, zero) twice = Add(bias, bias) s = Add(h, twice))");
  const auto model =
      betweenLayers(", int64[T,8] masked", ", float lowest = {-3.4028235e38}, float zero = {0}",
                    masking + " y = Softmax(s)");
  Ints masked(16, 1);
  masked[0] = masked[3] = 0;
  CHECK(halfErrorOf(*model, {{"x", noise({2, 8})},
                             {"masked", Tensor::fromInts(DType::Int64, {2, 8}, masked)}}) <
        kHalfError);
  CHECK(computedTypeOf(*model, "y") == DType::Float16);
}

TEST_CASE("A row whose keys are all masked stays uniform", "[precision]") {
  const std::string bias = GENERATE("bias = Identity(mask)", "bias = Mul(mask, lowest)");
  const auto model = betweenLayers(", float[T,8] mask", ", float lowest = {-3.4e38}",
                                   bias + " s = Add(h, bias) y = Softmax(s)");
  std::vector<double> mask(16, bias == "bias = Identity(mask)" ? -1e9 : 1);
  mask[0] = mask[3] = 0;
  CHECK(halfErrorOf(*model, {{"x", noise({2, 8}, 30)}, {"mask", floats({2, 8}, mask)}}) <
        kHalfError);
  CHECK(computedTypeOf(*model, "y") == DType::Float16);
}

TEST_CASE("A bound is not rounded onto a pole", "[precision]") {
  const auto model =
      betweenLayers("", ", float low = {-0.9999}, float high = {0.9999}, float one = {1}",
                    GENERATE("c = Clip(h, low, high) y = Atanh(c)",
                             "c = Min(h, high) d = Sub(one, c) r = Sqrt(d) y = Div(h, r)"));
  CHECK(halfErrorOf(*model, {{"x", noise({4, 8}, 30)}}) < kHalfError);
}

TEST_CASE("A camera's matrix stays in float", "[precision]") {
  const auto model = modelWithGraph(R"((float[2,3] x) => (float[2,3] y)
      <float[3,3] camera = {2950.7, 0, 0, 0, 2951.3, 0, 2047.3, 1535.6, 1}> {
        y = MatMul(x, camera) })");
  CHECK(halfErrorOf(*model, {{"x", noise({2, 3})}}) == 0);
}

TEST_CASE("Features in huge units keep their scale out of the weight", "[precision]") {
  const bool divides = GENERATE(true, false);
  const auto model = modelWithWeights(
      std::string(
          "(float[2,128] x, float[128,128] w, float[128] wunit) => (float[2,128] y) { n = ") +
      (divides ? "Div" : "Mul") + "(x, wunit)  y = MatMul(n, w) }");
  std::vector<double> units(128);
  std::vector<double> x = noiseOf(256, 1, 5);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= units[i % 128] = std::pow(10, i % 128 % 10);
  for (double& unit : units) unit = divides ? unit : 1 / unit;
  setWeight(*model, "wunit", floats({128}, units));
  PassOptions options = only(GENERATE(Precision::Float16, Precision::Int8));
  options.passes = {"default"};
  CHECK(convertAndRun(*model, options, {{"x", floats({2, 128}, x)}}).error < 0.02);
  CHECK(constantBytesOf(*model) < 128 * 128 * 3);
}

TEST_CASE("A huge number that is no mask keeps its value", "[precision]") {
  const std::string body =
      GENERATE("t = Mul(h, huge) s = Add(t, h) y = Softmax(s)",
               "s = Add(h, huge) p = Softmax(s) d = Div(s, huge) y = Add(p, d)");
  const auto model = betweenLayers("", ", float huge = {-1e9}", body);
  CHECK(halfErrorOf(*model, {{"x", noise({2, 8}, 100)}}) < kHalfError);
  CHECK(constantNamed(*model, "huge")->constant()->uniformValue() == -1e9);
}

TEST_CASE("Subgraphs become float16, and what a loop carries stays float", "[precision]") {
  const auto model = modelWithWeights(R"(
      (float[2,128] x, int64 trips, float[128,128] w) => (float[2,128] y) {
        h = MatMul(x, w)
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[2,128] sum) => (bool on, float[2,128] next) {
          on = Identity(go)  inner = MatMul(h, w)  next = Add(sum, inner)
        }>
      })");
  CHECK(halfErrorOf(*model, {{"x", noise({2, 128}, 300)},
                             {"trips", Tensor::scalar(DType::Int64, 500)}}) < kHalfError);
  CHECK(computedTypeOf(*model, "inner") == DType::Float16);
  CHECK(constantBytesOf(*model) == 128 * 128 * 2);
}

TEST_CASE("A layer that computes in float still stores its weight in float16", "[precision]") {
  const auto model = modelWithWeights(R"((float[2,128] x, float[128,128] w) => (float[2,128] y) {
      s = Mul(x, x)  y = MatMul(s, w) })");
  CHECK(halfErrorOf(*model, {{"x", noise({2, 128}, 1000)}}) < kHalfError);
  CHECK(constantBytesOf(*model) == 128 * 128 * 2);
}

TEST_CASE("Quantized parts stay as they are", "[precision]") {
  const auto model = modelWithWeights(R"((float[2,8] x, float[8,8] w) => (float[2,8] y)
      <float s = {0.01}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        qw = QuantizeLinear(w, s, z)  dw = DequantizeLinear(qw, s, z)  y = MatMul(d, dw) })");
  CHECK(halfErrorOf(*model, {{"x", noise({2, 8})}}) == 0);
  CHECK(countOf(*model, Op::Cast) == 0);
}

}  // namespace
}  // namespace onnxopt::precision::tests
