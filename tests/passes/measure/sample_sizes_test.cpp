#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/passes/verify/graphs.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("an axis that must shrink to 1 is solved for", "[samples]") {
  const std::string tail = GENERATE("y = Squeeze(p, two)",
                                    "s = Shape(p)  kept = Gather(s, others)  y = Reshape(p, kept)");
  const std::string graph = R"((float[N,1,H,W] x) => (y)
      <int64[1] two = {2}, int64[3] others = {0, 1, 3}> {
    q = MaxPool<kernel_shape = [16, 16], strides = [16, 16]>(x)
    p = AveragePool<kernel_shape = [3, 2], strides = [3, 2]>(q) )" +
                            tail + "}";
  const Verdict verdict = compareGraphs(graph, graph);
  REQUIRE(verdict.passed);
  CHECK_THAT(verdict.samples.at(0), ContainsSubstring("float[2,1,64,65]"));
  CHECK_THAT(verdict.samples.at(1), ContainsSubstring("float[3,1,95,97]"));
}

TEST_CASE("a size whose activations would be huge is never run", "[samples]") {
  // Only 16,000 elements are accepted, and their outer product takes 1 GiB.
  const std::string graph = R"((float[1,T] x) => (y) <int64[2] s = {1, 16000}> {
    ones = ConstantOfShape(s)  both = Concat<axis = 0>(x, ones)  t = Transpose(x)
    outer = MatMul(t, x)  y = MatMul(both, outer) })";
  CHECK_THAT(compareGraphs(graph, graph).failure, ContainsSubstring("--inputs"));
}

TEST_CASE("axes of one name differ wherever the model accepts that", "[samples]") {
  const auto [inputs, right, wrong] = GENERATE(table<std::string, std::string, std::string>({
      {"float[None,3,None,None] a", "y = Shape<start = 2, end = 3>(a)", "y = Shape<start = 3>(a)"},
      {"float[N] a, float[N] b", "y = Shape(a)", "y = Shape(b)"},
      {"float[N] x0, float[N] x1, float[N] x2", "s = Add(x0, x1)  y = Shape(x2)",
       "s = Add(x0, x1)  y = Shape(s)"},
      {"float[N,N,N] a", "t = Transpose<perm = [0, 2, 1]>(a)  s = Add(a, t)  y = Shape<end = 1>(s)",
       "y = Shape<start = 2>(a)"},
  }));
  const std::string head = "(" + inputs + ") => (y) {";
  CHECK(compareGraphs(head + right + "}", head + right + "}").passed);
  CHECK(compareGraphs(head + right + "}", head + wrong + "}").failureMode == FailureMode::Always);
}

TEST_CASE("a decoder with one name for tokens, cache and mask gets a sample", "[samples]") {
  const std::string graph =
      R"((float[B,seq,1] embeds, float[B,seq] mask, float[B,seq,1] past) => (y)
      <int64[1] last = {2}> {
    all = Concat<axis = 1>(past, embeds)  keys = Squeeze(all, last)  y = Concat<axis = 0>(keys, mask) })";
  CHECK(compareGraphs(graph, graph).passed);
}

}  // namespace
}  // namespace onnxopt::testing
