#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/census.h"
#include "ir/invariants.h"
#include "passes/runtime/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Lowering {
  std::vector<std::string> avoided;
  int opset;
  std::string graph;
};

std::string scatter(const std::string& attributes) {
  return "(float[3,4,2] x, float[2,2] u) => (float[3,4,2] y) <int64[2,2] i = {0,-1, -1,2}> { y = "
         "ScatterND" +
         attributes + "(x, i, u) }";
}

TEST_CASE("An avoided operator is spelled out, with the same results", "[lower]") {
  const std::string unary = "(float[N,6] x) => (float[N,6] y) ";
  const auto test = GENERATE_COPY(values<Lowering>({
      {{"HardSwish"}, 14, unary + "{ y = HardSwish(x) }"},
      {{"HardSwish", "HardSigmoid"}, 22, unary + "{ y = HardSwish(x) }"},
      {{"Gelu"}, 20, unary + R"({ y = Gelu<approximate = "tanh">(x) })"},
      {{"Mish", "Softplus"}, 18, unary + "{ y = Mish(x) }"},
      {{"LeakyRelu"}, 21, unary + "{ y = LeakyRelu(x) }"},
      {{"LogSoftmax"}, 21, unary + "{ y = LogSoftmax<axis = 0>(x) }"},
      {{"LayerNormalization"},
       17,
       "(float[N,2,3] x, float[2,3] g) => (float[N,2,3] y) { y = LayerNormalization<axis = 1>(x, "
       "g, g) }"},
      {{"LayerNormalization"},
       17,
       "(float[N,6] x, float[6] g) => (float[N,6] y, float[N,1] m) { y, m = LayerNormalization(x, "
       "g) }"},
      {{"GroupNormalization"},
       21,
       "(float[N,4,3] x, float[4] g) => (float[N,4,3] y) { y = GroupNormalization<num_groups = "
       "2>(x, g, g) }"},
      {{"InstanceNormalization"},
       13,
       "(float[N,4,3,2] x, float[4] g) => (float[N,4,3,2] y) { y = InstanceNormalization(x, g, g) "
       "}"},
      {{"Attention"},
       23,
       "(float[N,2,3,4] q, float[N,2,3,4] k) => (float[N,2,3,4] y) { y = Attention<is_causal = "
       "1>(q, k, k) }"},
      {{"Gemm"},
       13,
       "(float[2,N] x, float[3,2] w, float[3] b) => (float[N,3] y) { y = Gemm<transA = 1, transB = "
       "1, alpha = 2.0, beta = 0.5>(x, w, b) }"},
      {{"Einsum"},
       13,
       R"((float[N,2,3] a, float[3,M] b) => (float[M,N] y) { y = Einsum<equation = "bij,jk->kb">(a, b) })"},
      {{"Loop"}, 13, R"((float[2] x) => (float[2] y, float[20,2] z) <int64 n = {20}> {
         y, z = Loop<body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[2] s) { d = Identity(c)  w = Sin(v)  s = Neg(v) }>(n, "", x) })"},
      {{"IsNaN"}, 9, "(float[N] x) => (bool[N] y) { s = Sqrt(x)  y = IsNaN(s) }"},
      {{"IsNaN"}, 17, "(float[N] x) => (bool[N] y) { s = Sqrt(x)  y = IsNaN(s) }"},
      {{"Unsqueeze"},
       13,
       "(float[N,M] x) => (float[1,N,1,M,1] y) <int64[3] a = {0,2,4}> { y = Unsqueeze(x, a) }"},
      {{"Unsqueeze"},
       11,
       "(float[N,2] x) => (float[N,1,1,2] y) { y = Unsqueeze<axes = [1,2]>(x) }"},
      {{"Squeeze"},
       13,
       "(float[1,N,1,M] x) => (float[N,M] y) <int64[2] a = {0,2}> { y = Squeeze(x, a) }"},
      {{"Flatten"}, 14, "(float[N,M,K,2] x) => (float[?,?] y) { y = Flatten<axis = 2>(x) }"},
      {{"ScatterND"}, 13, scatter("")},
      {{"ScatterND"}, 18, scatter(R"(<reduction = "add">)")},
      {{"ScatterND", "ScatterElements"}, 13, scatter("")},
      {{"Elu"}, 18, R"((bool c, float[2] x) => (float[2] y) {
         y = If<then_branch = a () => (float[2] p) { p = Elu(x) }, else_branch = b () => (float[2] q) { q = Neg(x) }>(c) })"},
  }));
  const std::string passes = GENERATE("none", "default");
  INFO(test.graph << " after " << passes);
  const auto model = modelWithGraph(test.graph, test.opset);
  runAndCompare(*model, {.passes = {passes}, .avoidOps = test.avoided, .checksNewNodes = true});
  checkInvariants(*model);
  for (const std::string& name : test.avoided) CHECK_FALSE(countOperators(*model).contains(name));
}

TEST_CASE("Spelled-out normalization and Softplus hold for large numbers", "[lower]") {
  const auto model =
      modelWithGraph(R"((float[2] x) => (float[2] y, float[2] z) <float[2] g = {1, 1}> {
    y = LayerNormalization(x, g)  z = Softplus(x) })");
  runPasses(*model, {.avoidOps = {"LayerNormalization", "Softplus"}});
  const std::vector<double> large = {100'000, 100'002};
  const NamedTensors results =
      ReferenceSession(*model).run({{"x", Tensor::fromDoubles(DType::Float, {2}, large)}});
  CHECK(std::abs(results.at("y")->toDoubles()->back() - 1) < 1e-4);
  CHECK(results.at("z")->toDoubles() == large);
}

TEST_CASE("No rule adds an avoided operator", "[lower]") {
  const std::string graph =
      "(float[N,2] x, float[2,2] w, float[2] b) => (float[N,2] y) { p = MatMul(x, w)  y = Add(p, "
      "b) }";
  const auto usual = modelWithGraph(graph);
  runPasses(*usual, {});
  REQUIRE(operatorsOf(*usual) == "Gemm");
  const auto avoiding = modelWithGraph(graph);
  runPasses(*avoiding, {.avoidOps = {"Gemm"}});
  CHECK(operatorsOf(*avoiding) == "MatMul Add");
}

TEST_CASE("What cannot be avoided is named", "[lower]") {
  const auto run = [](const std::string& avoided) {
    runPasses(*modelWithGraph("(float[2] x) => (float[2] y) { [wave] y = Sin(x) }"),
              {.avoidOps = {avoided}});
  };
  CHECK_THROWS_WITH(run("Sin"),
                    ContainsSubstring("cannot avoid Sin (1)") && ContainsSubstring("'wave'"));
  CHECK_THROWS_AS(run("Sinn"), UsageError);
  CHECK_NOTHROW(run("Cos"));
}

}  // namespace
}  // namespace onnxopt::testing
