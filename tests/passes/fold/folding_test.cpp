#include <catch2/generators/catch_generators.hpp>

#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

const PassOptions kFolding{.passes = {"fold-constants"}};

}  // namespace

TEST_CASE("folding stops at the fold limit, and says so", "[fold]") {
  const std::string graph = R"((float[1] x) => (float[2052] y) <int64[1] n = {2051}> {
    c = ConstantOfShape(n)
    y = Concat<axis = 0>(x, c)
  })";
  // The result has 8204 bytes, and 8 are released.
  const auto over = modelWithGraph(graph);
  const PassReport report = runPasses(*over, {.passes = {"fold-constants"}, .foldLimit = 8195});
  CHECK(operatorsOf(*over) == "ConstantOfShape Concat");
  CHECK(report.skipped.at("folding them would exceed --fold-limit (9KiB would do)") == 1);
  const auto within = modelWithGraph(graph);
  runPasses(*within, {.passes = {"fold-constants"}, .foldLimit = 8196});
  CHECK(operatorsOf(*within) == "Concat");
}

TEST_CASE("a result whose size only evaluation tells is held to the limit", "[fold]") {
  const auto model = modelWithGraph(R"(() => (int64[2,N] y) <int64[2] n = {40, 40}> {
    c = ConstantOfShape<value = bool[1] {1}>(n)
    y = NonZero(c)
  })");
  runAndCompare(*model, kFolding);
  CHECK(operatorsOf(*model) == "NonZero");
}

TEST_CASE("a large weight folds where it is released, and not where it is shared", "[fold]") {
  const auto alone = modelWithGraph(R"((float[64] x, float[64,64] w) => (float[64] y) {
    n = Neg(w)
    y = MatMul(x, n)
  })");
  fillLastInput(*alone);
  runAndCompare(*alone, kFolding);
  CHECK(operatorsOf(*alone) == "MatMul");

  const auto tied = modelWithGraph(R"((float[64] x, float[64,64] w) => (float[64] y) {
    n = Neg(w)
    s = Sigmoid(n)
    h = MatMul(x, s)
    y = MatMul(h, w)
  })");
  fillLastInput(*tied);
  runAndCompare(*tied, kFolding);
  CHECK(constantBytesOf(*tied) == 64 * 64 * 4);
}

TEST_CASE("missing data is skipped and counted, but its shape folds", "[fold]") {
  const auto model = modelWithGraph(R"(() => (float[6] y, int64[2] z, float[2,3] n)
    <float[2,3] w = ["location": "absent.data"], int64[1] flat = {6}> {
    y = Reshape(w, flat)
    z = Shape(w)
    n = Neg(w)
  })");
  const PassReport report = runPasses(*model, kFolding);
  CHECK(operatorsOf(*model) == "Reshape Neg");
  CHECK(report.skipped.at("their data is missing") == 2);
}

TEST_CASE("a loop that never ends, or divides by zero, is left", "[fold]") {
  const std::string step = GENERATE("Add(n, i)", "Div(n, i)");
  const auto model = modelWithGraph(R"(() => (int64 y) <bool go = {1}, int64 start = {5}> {
    y = Loop("", go, start) <body = b (int64 i, bool c, int64 n) => (bool d, int64 m) {
      d = Or(c, c)
      m = )" + step + "}> }");
  const PassReport report = runPasses(*model, kFolding);
  CHECK(model->graph().firstNode()->is(Op::Loop));
  CHECK(report.skipped.at("they could not be evaluated") == 1);
}

TEST_CASE("control flow and sequences of constants fold to what the runtime gives", "[fold]") {
  const std::string nodes = GENERATE(
      R"(y = If(yes) <then_branch = t () => (float[2,3] p) { p = Exp(m) },
                      else_branch = e () => (float[2,3] q) { q = Neg(m) }>)",
      R"(z, y = Loop(three, yes, v) <body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] u) {
           d = Less(i, one)  t = Add(s, v)  u = Mul(t, s) }>)",
      R"(z, y = Scan(v, m) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
           body = b (float[3] s, float[3] row) => (float[3] t, float[3] u) { t = Add(s, row)  u = Neg(t) }>)",
      R"(s = SplitToSequence<axis = 1, keepdims = 0>(m)  t = SequenceErase(s, one)
         y = ConcatFromSequence<axis = -1, new_axis = 1>(t))",
      R"(s = SequenceConstruct(v, m)  t = SequenceInsert(s, v, one)  n = SequenceLength(t)
         i = Sub(n, one)  y = SequenceAt(t, i))",
      R"(s = SequenceConstruct(v, v)
         t = SequenceMap(s, v) <body = b (float[3] p, float[3] q) => (float[3] r) { r = Mul(p, q) }>
         y = ConcatFromSequence<axis = 0>(t))",
      "o = Optional(v)  y = OptionalGetElement(o)", "y = ai.onnx.ml.Binarizer<threshold = 2.5>(m)");
  CAPTURE(nodes);
  const auto model = modelWithGraph(R"(() => (y) <float[2,3] m = {1, 2, 3, 4, 5, 6},
    float[3] v = {1, -2, 4}, bool yes = {1}, int64 one = {1}, int64 three = {3}> {)" +
                                    nodes + "}");
  runAndCompare(*model, kFolding);
  CHECK(operatorsOf(*model).empty());
}

}  // namespace onnxopt::testing
