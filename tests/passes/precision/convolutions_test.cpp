#include <catch2/generators/catch_generators.hpp>

#include "ir/tensor/movement.h"
#include "ir/tensor/rounding.h"
#include "passes/measure/comparison.h"
#include "passes/precision/int8.h"
#include "tests/passes/precision/fixtures.h"

namespace onnxopt::precision::tests {
namespace {

/// Converts `model`, calibrated on `feed`, and returns the error on it as deployed.
double calibratedErrorOf(Model& model, const NamedTensors& feed) {
  const NamedTensors expected = ReferenceSession(model).run(feed);
  inferTypes(model);
  measure::SampleSet samples;
  samples.add(feed, "noise");
  PassReport report;
  int8Emitter({}, std::make_shared<Smoothing>(), calibrated::Convolutions(model, {}, samples, {}))
      ->emit(model, {}, report, [](uint64_t, uint64_t) {});
  checkInvariants(model);
  return std::max(largestError(expected, ReferenceSession(model).run(feed)),
                  largestError(expected, IsolatedSession(model, {.asDeployed = true}).run(feed)));
}

size_t integerConvolutionsOf(const Model& model) {
  size_t count = countOf(model, Op::QLinearConv);
  forEachNode(model.graph(), [&](const Node& node) {
    count += node.is(Op::Conv) && node.input(1)->producerIf(Op::DequantizeLinear) ? 1 : 0;
  });
  return count;
}

/// `body` takes h, of 42 channels, to y. A Conv comes before it, and one and a head after it.
std::unique_ptr<Model> betweenConvolutions(const std::string& weights, const std::string& body,
                                           int opset = 17) {
  return modelWithWeights(
      "(float[N,42,H,W] x, float[42,42,3,3] w1, float[42] wb, float[42,42,3,3] w2, "
      "float[2,42,1,1] w3" +
          weights +
          ") => (float[] out) <float zero = {0}, float six = {6}, float[4] twice = {1, 1, 2, 2}, "
          "float[0] none = {}> { h = Conv<pads = [1, 1, 1, 1]>(x, w1, wb) " +
          body + " z = Conv<pads = [1, 1, 1, 1]>(y, w2)  out = Conv(z, w3) }",
      opset);
}

TEST_CASE("Convolutions run in 8 bits, with no float island between them", "[precision]") {
  const int opset = GENERATE(12, 17);
  const auto [weights, body, convolutions] = GENERATE(table<std::string, std::string, size_t>({
      {"", "y = Clip(h, zero, six)", 2},
      {"", "s = Add(h, x)  y = Relu(s)", 2},
      {"", "y = LeakyRelu(h)", 2},
      {"", "g = HardSigmoid(h)  y = Mul(g, h)", 3},
      {"", "m = MaxPool<kernel_shape = [2, 2]>(h)  y = AveragePool<kernel_shape = [2, 2]>(m)", 2},
      {"", "y = Resize(h, none, twice)", 2},
      {", float[42,1,3,3] w", "y = Conv<group = 42>(h, w)", 3},
      {", float[42,21,3,3] w", "y = Conv<group = 2>(h, w)", 3},
      {", float[42,84,1,1] w", "r = Relu(h)  c = Concat<axis = 1>(h, r)  y = Conv(c, w)", 4},
      {", float[168,42,1,1] w", "c = Conv(h, w)  y = DepthToSpace<blocksize = 2>(c)", 3},
      {", float[42,1,1] ws", "y = Mul(h, ws)", 3},
  }));
  CAPTURE(opset, body);
  const auto model = betweenConvolutions(weights, body, opset);
  CHECK(calibratedErrorOf(*model, {{"x", noise({2, 42, 8, 6})}}) < 0.05);
  CHECK(integerConvolutionsOf(*model) == convolutions);
  CHECK((countOf(*model, Op::QLinearConv) == 0) == (opset >= 13));
  // Only the head reads floats.
  forEachNode(model->graph(), [](const Node& node) {
    if (!node.is(Op::QuantizeLinear) || node.input(0)->producer() == nullptr) return;
    const Node& source = *node.input(0)->producer();
    CHECK((source.is(Op::Pad) || source.is(Op::Mul) ||
           source.input(0)->producerIf(Op::DequantizeLinear)));
  });
}

TEST_CASE("A squeeze-excite block stays in float, and a row does not depend on its batch",
          "[precision]") {
  const auto model = betweenConvolutions(", float[42,42,1,1] w",
                                         "a = HardSwish(h)  p = ReduceMean<axes = [2, 3]>(a)  e = "
                                         "Conv(p, w)  g = Sigmoid(e)  y = Mul(a, g)");
  const TensorPtr x = noise({2, 42, 8, 6});
  CHECK(calibratedErrorOf(*model, {{"x", x}}) < 0.05);
  CHECK(integerConvolutionsOf(*model) == 3);
  ReferenceSession session(*model);
  const TensorPtr alone = session.run({{"x", sliced(x, 0, 0, 1)}}).at("out");
  CHECK(largestError({{"out", alone}},
                     {{"out", sliced(session.run({{"x", x}}).at("out"), 0, 0, 1)}}) < 1e-3);
}

TEST_CASE("A NaN passes through integer convolutions, in its own row", "[precision]") {
  const auto model = betweenConvolutions("", "y = Relu(h)");
  calibratedErrorOf(*model, {{"x", noise({2, 42, 4, 4})}});
  std::vector<double> x = noiseOf(2 * 42 * 4 * 4, 1, 0);
  x.back() = std::nan("");
  const TensorPtr out = ReferenceSession(*model).run({{"x", floats({2, 42, 4, 4}, x)}}).at("out");
  CHECK(magnitudesOf(*sliced(out, 0, 0, 1), 1).allFinite);
  CHECK(isAllNaN(*sliced(out, 0, 1, 2)));
}

TEST_CASE("One-dimensional convolutions run in 8 bits", "[precision]") {
  const auto model = modelWithWeights(R"(
      (float[N,80,T] x, float[96,80,3] w1, float[96,96,3] w2, float[2,96,1] w3) => (float[] y) {
        a = Conv(x, w1)  r = Relu(a)  b = Conv<strides = [2]>(r, w2)  y = Conv(b, w3) })");
  CHECK(calibratedErrorOf(*model, {{"x", noise({1, 80, 40})}}) < 0.03);
  CHECK(integerConvolutionsOf(*model) == 2);
}

TEST_CASE("Faint channels are equalised", "[precision]") {
  const auto model = betweenConvolutions("", "y = Relu(h)");
  // The even channels are 30 times as loud, and the next layer reads only the odd ones.
  std::vector<double> first = noiseOf(42 * 42 * 9, 0.2, 1);
  std::vector<double> second = noiseOf(42 * 42 * 9, 0.2, 2);
  for (size_t i = 0; i < first.size(); ++i) {
    first[i] *= i / (42 * 9) % 2 == 0 ? 30 : 1;
    second[i] *= i / 9 % 2 == 0 ? 0 : 1;
  }
  setWeight(*model, "w1", floats({42, 42, 3, 3}, first));
  setWeight(*model, "w2", floats({42, 42, 3, 3}, second));
  CHECK(calibratedErrorOf(*model, {{"x", noise({1, 42, 160, 160})}}) < 0.05);
}

TEST_CASE("No two neighbouring weights can saturate a sum of 16 bits", "[precision]") {
  const auto model = betweenConvolutions("", "y = Relu(h)");
  calibratedErrorOf(*model, {{"x", noise({1, 42, 8, 8})}});
  const Tensor& weight = *constantNamed(*model, "w1_int8")->constant();
  REQUIRE(weight.dims() == Ints{44, 44, 3, 3});
  const Ints elements = *weight.toInts();
  int64_t largest = 0;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (i / 9 % 2 == 0) largest = std::max(largest, std::abs(elements[i] + elements[i + 9]));
  }
  CHECK((largest == 127 || largest == 128));
}

TEST_CASE("Thin convolutions between SiLUs stay in float", "[precision]") {
  const auto model = modelWithWeights(R"(
      (float[1,32,8,8] x, float[128,32,1,1] w1, float[32,128,1,1] w2, float[2,32,1,1] w3) => (float[] y) {
        a = Conv(x, w1)  s = Sigmoid(a)  m = Mul(a, s)  b = Conv(m, w2)  y = Conv(b, w3) })");
  const uint64_t before = constantBytesOf(*model);
  CHECK(calibratedErrorOf(*model, {{"x", noise({1, 32, 8, 8})}}) < 0.02);
  CHECK(integerConvolutionsOf(*model) == 0);
  CHECK(constantBytesOf(*model) < before / 2);
}

TEST_CASE("Without samples, the summary says what they would gain", "[precision]") {
  const auto model = betweenConvolutions("", "y = Relu(h)");
  CHECK(mentions(runPasses(*model, only(Precision::Int8)).notes, "With real samples"));
  CHECK(integerConvolutionsOf(*model) == 0);
}

}  // namespace
}  // namespace onnxopt::precision::tests
