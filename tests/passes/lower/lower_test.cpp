#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/census.h"
#include "ir/invariants.h"
#include "passes/surgery/interface_edits.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Lowering {
  std::vector<std::string> avoided;
  int opset;
  std::string graph;
};

TEST_CASE("Avoided operators are decomposed in turn, and in subgraphs", "[lower]") {
  const std::string unary = "(float[N,6] x) => (float[N,6] y) ";
  const auto test = GENERATE_COPY(values<Lowering>({
      {{"HardSwish", "HardSigmoid"}, 22, unary + "{ y = HardSwish(x) }"},
      {{"Mish", "Softplus"}, 18, unary + "{ y = Mish(x) }"},
      {{"Loop"}, 13, R"((float[2] x) => (float[2] y, float[20,2] z) <int64 n = {20}> {
         y, z = Loop<body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[2] s) { d = Identity(c)  w = Sin(v)  s = Neg(v) }>(n, "", x) })"},
      {{"ScatterND", "ScatterElements"}, 13, R"((float[3,4,2] x, float[2,2] u) => (float[3,4,2] y)
         <int64[2,2] i = {0,-1, -1,2}> { y = ScatterND(x, i, u) })"},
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

TEST_CASE("Decompositions hold for large numbers, on which ONNX's bodies fail", "[lower]") {
  const auto model = modelWithGraph(
      R"((double[1,1,1,2] x) => (a, b, c, soft) <double[1] g = {1}, double[1] h = {0}, double[2] w = {1, 1}> {
    a, mean = LayerNormalization(x, w)  b = GroupNormalization<num_groups = 1>(x, g, h)
    c = MeanVarianceNormalization(x)  soft = Softplus(x) })");
  runPasses(*model, {.avoidOps = {"LayerNormalization", "GroupNormalization",
                                  "MeanVarianceNormalization", "Softplus"}});
  const std::vector<double> large = {1e9, 1e9 + 2};
  const NamedTensors results = ReferenceSession(*model).run(
      {{"x", Tensor::fromDoubles(DType::Double, {1, 1, 1, 2}, large)}});
  for (const char* name : {"a", "b", "c"})
    CHECK(std::abs(results.at(name)->toDoubles()->back() - 1) < 1e-4);
  CHECK(results.at("soft")->toDoubles() == large);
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

TEST_CASE("A rule that does not ask gives way to an avoided operator too", "[lower]") {
  const std::string graph =
      "(float[N] x, float[N] z) => (float[N] y) { n = Neg(z)  y = Add(x, n) }";
  const auto usual = modelWithGraph(graph);
  runPasses(*usual, {});
  REQUIRE(operatorsOf(*usual) == "Sub");
  const auto avoiding = modelWithGraph(graph);
  CHECK(runPasses(*avoiding, {.avoidOps = {"Sub"}}).warnings.empty());
  CHECK(operatorsOf(*avoiding) == "Neg Add");
}

TEST_CASE("A type edit adds no avoided Cast", "[lower]") {
  const auto model = modelWithGraph("(float[2] x) => (float[2] y) { y = Sin(x) }");
  runPasses(*model, {.avoidOps = {"Cast"}});
  CHECK_THROWS_WITH(surgery::applyFinalEdits(*model, {.outputTypes = {{"y", DType::Float16}}}),
                    ContainsSubstring("'y' takes a Cast"));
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
