#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/opset/convert.h"
#include "ir/opset/schema_check.h"
#include "ir/shape/inference.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

std::unique_ptr<Model> inferredModel(const std::string& graph, int opset) {
  auto model = modelWithGraph(graph, opset);
  inferTypes(*model);
  return model;
}

const std::string kNeedlessTransposes =
    "(float[N,3] x) => (float[N,3] y) { a = Transpose(x)  b = Transpose(a)  y = Tanh(b) }";

TEST_CASE("opsets 28 and 29 are optimized, verified and converted", "[opset]") {
  for (const int opset : {28, 29}) {
    const auto model = modelWithGraph(kNeedlessTransposes, opset);
    CHECK(runAndCompare(*model, {}).warnings.empty());
    CHECK(operatorsOf(*model) == "Tanh");
    CHECK(convertOpset(*model, 13)->opset() == 13);
    CHECK(convertOpset(*inferredModel(kNeedlessTransposes, 11), opset)->opset() == opset);
  }
}

TEST_CASE("an opset that we do not know gets a warning", "[opset]") {
  const auto model = modelWithGraph(kNeedlessTransposes, kNewestOpset + 1);
  const PassReport report = runPasses(*model, {});
  CHECK(operatorsOf(*model) == "Transpose Transpose Tanh");
  REQUIRE(report.warnings.size() == 1);
  CHECK_THAT(report.warnings[0], Catch::Matchers::ContainsSubstring("opset 30"));
}

TEST_CASE("a node that uses what is new in its opset is left alone", "[opset]") {
  const auto operatorsAfter = [](const std::string& shape) {
    const auto model = modelWithGraph(
        "(float" + shape + " x, float[3,3] w) => (y) { t = Transpose(w)  y = Gemm(x, t) }", 29);
    runPasses(*model, {});
    return operatorsOf(*model);
  };
  CHECK(operatorsAfter("[2,3]") == "Gemm");
  CHECK(operatorsAfter("[4,2,3]") == "Transpose Gemm");
  for (const char* node :
       {"y = Gemm(x, x)", "y = Log1p(x)", R"(y = SpaceToDepth<blocksize = 2, mode = "CRD">(x))"}) {
    INFO(node);
    CHECK_THROWS_AS(
        convertOpset(*inferredModel(std::string("(float[1,2,2,2] x) => (y) {") + node + "}", 29),
                     27),
        Error);
  }
  CHECK_THROWS_AS(convertOpset(*inferredModel("(int64 n) => (y) { y = HammingWindow(n) }", 17), 29),
                  Error);
}

TEST_CASE("an operator that only gained types is lowered", "[opset]") {
  const auto sum = [](const std::string& type) {
    return inferredModel("(" + type + "[2] x) => (" + type + "[2] y) { y = Add(x, x) }", 18);
  };
  const auto original = sum("float");
  CHECK(compareModels(*original, *convertOpset(*original, 13), {}, {}).passed);
  CHECK_THROWS_AS(convertOpset(*sum("uint8"), 13), Error);
}

TEST_CASE("a node is checked against its schema", "[opset]") {
  const auto violation = [](const std::string& node, int opset) {
    const auto model = inferredModel(
        "(float[2] x, double[2] d, seq(float[2]) s) => (y) { y = " + node + " }", opset);
    return schemaViolation(*model->graph().firstNode(), opset);
  };
  CHECK(violation("Identity(s)", 14) == "");
  CHECK(violation("Identity(s)", 13) == "does not take seq(tensor(float))");
  CHECK(violation("Add(x, d)", 13) == "does not take both tensor(float) and tensor(double)");
  CHECK(violation("Unsqueeze<axes = [0]>(x, x)", 11) == "does not take 2 inputs");
  CHECK(violation("Shape<start = 1>(x)", 14) == "has no attribute 'start'");
  CHECK(violation("Concat(x)", 13) == "needs the attribute 'axis'");
}

}  // namespace
}  // namespace onnxopt::testing
