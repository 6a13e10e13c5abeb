#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/io/save.h"
#include "tests/passes/verify/graphs.h"
#include "tests/support/reference_session.h"
#include "tests/support/scratch.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

Verdict compareWithItself(const std::string& graph) {
  Verdict verdict = compareGraphs(graph, graph);
  INFO(verdict.failure);
  REQUIRE(verdict.passed);
  return verdict;
}

std::string shifted(const std::string& amount) {
  return "(float[N,2] x) => (float[N,2] y) <float k = {" + amount + "}> { y = Add(x, k) }";
}

}  // namespace

TEST_CASE("verification reports the largest error, and holds it to the tolerance", "[verify]") {
  const Verdict apart = compareGraphs(shifted("1"), shifted("1.5"));
  CHECK_FALSE(apart.passed);
  CHECK_THAT(apart.failure, ContainsSubstring("output 'y' differs"));
  CHECK(std::abs(apart.outputs.at(0).largestError - 0.5) < 1e-6);
  CHECK(compareGraphs(shifted("1"), shifted("1.00001")).passed);
  CHECK(compareGraphs(shifted("1"), shifted("1.5"), {.atol = 0.6}).passed);
  CHECK_FALSE(compareGraphs(shifted("1"), shifted("1.00001"), {.rtol = 0, .atol = 0}).passed);
}

TEST_CASE("verification tells apart what careless rewrites confuse", "[verify]") {
  const auto [head, a, b] = GENERATE(table<std::string, std::string, std::string>({
      {"(float[9] x) => (y)", "y = Log(x)", "a = Abs(x) y = Log(a)"},
      {"(float[9] x) => (y) <float z = {0}>", "y = Div(x, z)", "a = Abs(x) y = Div(a, z)"},
      {"(float[N] x) => (y) <int64[1] n = {2}>", "y = Shape(x)", "y = Identity(n)"},
      {"(float[B,N,M] x) => (y)", "y = Shape<start = 2>(x)", "y = Shape<start = 1, end = 2>(x)"},
      {"(float[2] x, bool c) => (y) <float z = {0}>", "y = Where(c, x, z)", "y = Identity(x)"},
      {"(float[B,N] x, float[B,N] mask) => (y)", "y = Mul(x, mask)", "y = Identity(x)"},
      {"(float[2] x, float g) => (y) <float g = {1}>", "y = Mul(x, g)", "y = Identity(x)"},
      {"(float[2] x) => (y)", "y = SequenceConstruct(x, x)", "y = SequenceConstruct(x)"},
      {"(float[2] x) => (y)", "y = Identity(x)", "y = Cast<to = 11>(x)"},
      {"() => (y) <int64 a = {9007199254740993}, int64 b = {9007199254740992}>", "y = Abs(a)",
       "y = Abs(b)"},
      {"(float[2,2] x) => (y)", "y = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>(x)",
       "y = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 3]>(x)"},
  }));
  CAPTURE(a, b);
  compareWithItself(head + "{" + a + "}");
  const Verdict verdict = compareGraphs(head + "{" + a + "}", head + "{" + b + "}");
  CHECK_THAT(verdict.failure, ContainsSubstring("differs"));
  CHECK(verdict.outputs.size() == 1);
}

TEST_CASE("a comparison that cannot be made does not pass", "[verify]") {
  const std::string plain = "(float[2] x) => (y) { y = Neg(x) }";
  const std::string bare =
      R"((float[2] x) => (y) <float[2] w = ["location": "gone"]> { y = Add(x, w) })";
  const std::string nan = "() => (y) <float m = {-1}> { y = Sqrt(m) }";
  const std::string zero = "(int32[2] x) => (y) { z = Sub(x, x)  y = Div(x, z) }";
  const auto [a, b, cause] = GENERATE_COPY(table<std::string, std::string, std::string>({
      {plain, "(float[2] v) => (y) { y = Neg(v) }", "input 'x'"},
      {plain, "(float[2] x, float v) => (y) { y = Neg(x) }", "input 'v'"},
      {plain, "(float[2] x) => (y, z) { y = Neg(x)  z = Abs(x) }", "output 'z'"},
      {plain, "(float[3] x) => (y) { y = Neg(x) }", "cannot run the new model"},
      {bare, bare, "'gone'"},
      {nan, nan, "NaN"},
      {zero, zero, "division by zero"},
  }));
  const Verdict verdict = compareGraphs(a, b);
  CHECK_FALSE(verdict.passed);
  CHECK_THAT(verdict.failure, ContainsSubstring(cause));
}

TEST_CASE("the new model may add an optional input", "[verify]") {
  CHECK(compareGraphs(shifted("1"),
                      "(float[N,2] x, float k) => (float[N,2] y) <float k = {1}> { y = Add(x, k) }")
            .passed);
}

TEST_CASE("generated token ids cover the embedding table", "[verify]") {
  const Verdict verdict = compareWithItself(R"((int64[B,S] ids) => (y)
    <float[7] table = {1, 2, 3, 4, 5, 6, 7}> { i = Cast<to = 6>(ids)  y = Gather(table, i) })");
  CHECK(verdict.samples == std::vector<std::string>{"generated ids int64[2,5] from 0 to 6",
                                                    "generated ids int64[3,8] from 0 to 6"});
}

TEST_CASE("generated sizes follow what the model accepts", "[verify]") {
  const auto [graph, expected] = GENERATE(table<std::string, std::string>({
      {R"((int64[B,seq] ids, float[B,total] mask, float[B,past,1] past_key) => (y)
          <int64[1] last = {2}> { p = Squeeze(past_key, last)  f = Cast<to = 1>(ids)
          all = Concat<axis = 1>(p, f)  y = Mul(all, mask) })",
       "mask float[2,12]"},
      {"(float[B,H,W,C] x) => (y) { y = SpaceToDepth<blocksize = 32>(x) }", "float[2,4,64,64]"},
      {"(float[B,F] x) => (y) <float[3,1] w = {1, 2, 3}> { y = MatMul(x, w) }", "float[2,3]"},
      {"(float[B,2] x) => (y) <int64[1] s = {2}> { y = Reshape(x, s) }", "float[1,2]"},
      {"(float[N] x) => (y) <int64[1] s = {6}> { y = Reshape(x, s) }", "float[6]"},
      {"(float[40] x) => (y) { l = Log(x)  y = ReduceSum(l) }", "from 0.125 to 1"},
      {"(int64[40] x) => (y) { y = Div(x, x) }", "all 1"},
  }));
  CHECK_THAT(compareWithItself(graph).samples.at(0), ContainsSubstring(expected));
}

TEST_CASE("no axis inside the graph collapses, and every pad fits", "[verify]") {
  const auto [graph, expected] = GENERATE(table<std::string, std::string>({
      {"(float[B,1,H,W] x) => (y) { y = MaxPool<kernel_shape = [1, 1], strides = [32, 1]>(x) }",
       "float[2,1,33,6]"},
      {R"((float[B,T] x) => (y) <int64[4] p = {0, 0, 0, 64}> { y = Pad<mode = "reflect">(x, p) })",
       "float[2,65]"},
      {"(float[T] x) => (y) <int64[1] a = {100}, int64[1] b = {999}> { y = Slice(x, a, b) }",
       "float[102]"},
  }));
  CHECK_THAT(compareWithItself(graph).samples.at(0), ContainsSubstring(expected));
}

TEST_CASE("a sample that cannot be large enough is called weak", "[verify]") {
  const Verdict verdict =
      compareWithItself(R"((float[1,1,T] x) => (y, z) <float[4] c = {1, 2, 3, 4}> {
    y = MaxPool<kernel_shape = [1], strides = [32]>(x)  z = Add(x, c) })");
  CHECK_THAT(verdict.notes.back(), ContainsSubstring("weak") && ContainsSubstring("T=33"));
}

TEST_CASE("sequences, maps, rates and factors are generated", "[verify]") {
  const auto [graph, expected] = GENERATE(table<std::string, std::string>({
      {"(seq(float[N,2]) s) => (y) { y = ConcatFromSequence<axis = 1>(s) }", "s[2] float[2,2]"},
      {R"((map(string, float) m) => (y) {
          y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["cat", "dog"]>(m) })",
       "m.keys string[2]"},
      {"(int64 sr) => (y) <int64 k = {16000}> { y = Equal(sr, k) }", "all 16000"},
      {"(float[1] speed) => (y) { y = Neg(speed) }", "from 0.75 to 1.25"},
      {"(float[9] speaker) => (y) { y = Neg(speaker) }", "from -0.25 to 0.25"},
  }));
  CHECK_THAT(compareWithItself(graph).samples.at(0), ContainsSubstring(expected));
}

TEST_CASE("generated inputs have a limit in all", "[verify]") {
  std::string inputs = "float[33554432] x";
  for (int i = 0; i < 8; ++i) inputs += ", float[33554432] x" + std::to_string(i);
  const std::string graph = "(" + inputs + ") => (y) { y = Neg(x) }";
  CHECK_THAT(compareGraphs(graph, graph).failure, ContainsSubstring("too large"));
}

TEST_CASE("random operators are seeded, and reported", "[verify]") {
  const Verdict verdict =
      compareWithItself("(float[N] x) => (y) { r = RandomNormalLike(x)  y = Add(x, r) }");
  CHECK_THAT(verdict.notes.at(0), ContainsSubstring("random"));
}

TEST_CASE("kept nodes are seeded and guarded like any other", "[verify]") {
  const auto model = modelWithGraph(
      "(int64 n, int64 d) => (r, q) { r = RandomNormal<shape = [4]>()  q = Div(n, d) }");
  for (Node& node : model->graph().nodes()) node.pin();
  const auto dividedBy = [&](int64_t divisor) {
    return ReferenceSession(*model).run(
        {{"n", Tensor::scalar(DType::Int64, 6)}, {"d", Tensor::scalar(DType::Int64, divisor)}});
  };
  CHECK(dividedBy(2).at("r")->toDoubles() == dividedBy(3).at("r")->toDoubles());
  CHECK_THROWS_WITH(dividedBy(0), ContainsSubstring("division by zero"));
}

TEST_CASE("a session reads large weights from their file, and leaves the model alone", "[verify]") {
  const auto model = modelWithGraph("(int64 i, float[300,300] w) => (y) { y = Gather(w, i) }");
  fillLastInput(*model);
  const Scratch folder;
  saveModel(*model, folder / "m.onnx", {.externalData = ExternalData::External});
  const auto loaded = loadModel(folder / "m.onnx");
  const NamedTensors outputs = ReferenceSession(*loaded).run(
      {{"i", Tensor::scalar(DType::Int64, 1)}, {"other", Tensor::list({})}});
  CHECK(outputs.at("y")->toDoubles()->at(0) == (49.0 / 256) - 0.5);
  CHECK(loaded->graph().inputs().size() == 1);
}

}  // namespace onnxopt::testing
