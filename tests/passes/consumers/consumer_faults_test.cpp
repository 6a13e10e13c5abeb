#include "passes/consumers/consumer_faults.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <string>
#include <vector>

#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt {
namespace {

TEST_CASE("a kernel is missing only for the operators and types that an entry names") {
  CHECK(hasKernel(Op::Expand, DType::Float16, 17));
  CHECK_FALSE(hasKernel(Op::Expand, DType::BFloat16, 17));
  CHECK_FALSE(hasKernel(Op::Gather, DType::String, 17));
  CHECK(hasKernel(Op::Clip, DType::Int32, 12));
  CHECK_FALSE(hasKernel(Op::Clip, DType::Int32, 11));
  CHECK_FALSE(hasKernel(Op::Where, DType::Int16, 17));
}

TEST_CASE("a pair is kept apart in a run without rules") {
  const auto model = testing::modelWithGraph(
      "(double[N] x, double low) => (double[N] y) { a = Relu(x) y = Clip(a, low) }");
  runPasses(*model, {.passes = {"work-around-faults"}});
  CHECK(testing::operatorsOf(*model) == "Relu Concat Clip");
}

TEST_CASE("a residual is kept from its normalization where the runtime knows its sizes") {
  const auto operatorsWith = [](const std::string& positions, ValueInfo valueInfo) {
    const auto model = testing::modelWithGraph(
        "(float[N,L,2] x, float[1,8,2] table, int64[1] length, float[2] s) => (float[N,L,2] y)"
        " <int64[1] zero = {0}, int64[1] one = {1}> { p = " +
        positions + " a = Add(x, p) y = LayerNormalization(a, s) }");
    runPasses(*model, {.passes = {"work-around-faults"}, .valueInfo = valueInfo});
    return testing::operatorsOf(*model);
  };
  CHECK(operatorsWith("Tanh(x)", ValueInfo::Safe) == "Tanh Add Reshape LayerNormalization");
  CHECK(operatorsWith("Tanh(x)", ValueInfo::All) == "Tanh Add LayerNormalization");
  CHECK(operatorsWith("Slice(table, zero, length, one)", ValueInfo::Safe) ==
        "Slice Add LayerNormalization");
}

TEST_CASE("float16 inputs that share a dimension name may differ in size") {
  const auto model = testing::modelWithGraph(
      "(float16[N] x, float16[N] v) => (float16[?] y) {"
      " root = Sqrt(v) quotient = Div(x, root) y = Neg(quotient) }");
  runPasses(*model, {.valueInfo = GENERATE(ValueInfo::All, ValueInfo::Safe, ValueInfo::None)});
  CHECK(testing::operatorsOf(*model) == "Reshape Sqrt Div Neg");
  const auto halves = [](const std::vector<double>& numbers) {
    return Tensor::fromDoubles(DType::Float16, {std::ssize(numbers)}, numbers);
  };
  const auto run = [&](const std::vector<double>& x, const std::vector<double>& v) {
    return ReferenceSession(*model).run({{"x", halves(x)}, {"v", halves(v)}}).at("y")->toDoubles();
  };
  CHECK(run({2, 4, 6}, {4}) == std::vector<double>{-1, -2, -3});
  CHECK(run({8}, {1, 4, 16}) == std::vector<double>{-8, -4, -2});
}

TEST_CASE(
    "inputs that share a dimension name get no Reshape where the runtime keeps their readers") {
  const auto [graph, operators] = GENERATE(table<std::string, std::string>({
      {"(float[N] x, float[N] v) => (y) { y = Div(x, v) }", "Div"},
      {"(float16[N] x, float16[M] v) => (y) { y = Div(x, v) }", "Div"},
      {"(float16[N] x, float16[N] v) => (y) { y = Concat<axis = 0>(x, v) }", "Concat"},
  }));
  const auto model = testing::modelWithGraph(graph);
  runPasses(*model, {});
  CHECK(testing::operatorsOf(*model) == operators);
}

TEST_CASE("float16 inputs are kept apart once the node that tied their sizes is gone") {
  const auto model = testing::modelWithGraph(
      "(float16[N,2] a, float16[N,2] b) => (float16[?,?] y) {"
      " both = Concat<axis = 1>(a, b) p, q = Split<axis = 1>(both) y = Sub(q, p) }",
      17);
  runPasses(*model, {});
  CHECK(testing::operatorsOf(*model) == "Reshape Sub");
}

TEST_CASE("a Pad is kept from the Conv whose weight it gives") {
  const auto model = testing::modelWithGraph(
      "(float[N,1,4] x, float[1,1,2] w) => (float[?,?,?] y) <int64[6] pads = {0, 0, 1, 0, 0, 0}> {"
      " a = Pad(w, pads) y = Conv(x, a) }");
  runPasses(*model, {});
  CHECK(testing::operatorsOf(*model) == "Pad Concat Conv");
}

TEST_CASE("a Loop whose state gains an axis on each trip is not unrolled") {
  const std::string graph = R"((float[3] x) => (float[?,?,?] y) <int64 two = {2}, bool go = {1}> {
    y = Loop<body = body (int64 trip, bool more, float[] state) => (bool again, float[] next) {
      again = Identity(more)
      next = Einsum<equation = "i...,j...->ij...">(state, x)
    }>(two, go, x) })";
  const auto model = testing::modelWithGraph(graph);
  runPasses(*model, {});
  CHECK(testing::operatorsOf(*model).ends_with("Loop"));
  CHECK_THROWS(runPasses(*testing::modelWithGraph(graph), {.avoidOps = {"Loop"}}));
}

TEST_CASE("a pair is kept apart where a missing scalar may make the node between them idle") {
  const auto [between, operators] = GENERATE(table<std::string, std::string>({
      {"Mul(a, k)", "Relu Mul Concat Clip"},
      {"Add(k, a)", "Relu Add Concat Clip"},
      {"Div(k, a)", "Relu Div Clip"},
  }));
  const auto model = testing::modelWithGraph(
      "(double[N] x, double low, double k) => (double[N] y) { a = Relu(x) b = " + between +
      " y = Clip(b, low) }");
  model->graph().inputs().back()->replaceAllUsesWith(
      model->addConstant(std::make_shared<const Tensor>(DType::Double, Ints{}, Tensor::Missing())));
  runPasses(*model, {});
  CHECK(testing::operatorsOf(*model) == operators);
}

TEST_CASE("a sparse operand is not taken for a missing scalar") {
  const auto model = testing::modelWithGraph(
      "(double[4] x, double low, double[4] k) => (double[4] y) {"
      " a = Relu(x) b = Mul(a, k) y = Clip(b, low) }");
  const SparseTensor sparse{.values = Tensor::fromDoubles(DType::Double, {1}, std::vector{2.0}),
                            .indices = Tensor::list(Ints{0}),
                            .dims = {4},
                            .extras = {}};
  model->graph().inputs().back()->replaceAllUsesWith(
      model->addSparseConstant(std::make_shared<const SparseTensor>(sparse), "sparse"));
  runPasses(*model, {});
  CHECK(testing::operatorsOf(*model) == "Relu Mul Clip");
}

}  // namespace
}  // namespace onnxopt
