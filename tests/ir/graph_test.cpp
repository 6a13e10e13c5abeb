#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "ir/clone.h"
#include "ir/dump.h"
#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "ir/tensor/half.h"
#include "tests/support/equivalence.h"

namespace onnxopt {
namespace {

using Catch::Matchers::ContainsSubstring;

std::unique_ptr<Model> modelWithBranch() {
  return parseModelText(R"(<ir_version: 8, opset_import: ["" : 17]>
    g (float[N] x, bool c) => (float[N] y) <float k = {2}> {
      h = Exp(x)
      y = If(c) <then_branch = a () => (float[N] p) { p = Mul(h, k) },
                 else_branch = b () => (float[N] q) { q = Neg(h) }>
    })");
}

TEST_CASE("captures and graph outputs are ordinary uses", "[ir]") {
  const auto model = modelWithBranch();
  Graph& graph = model->graph();
  Value* h = graph.firstNode()->output();
  CHECK(h->useCount() == 2);
  CHECK(capturesOf(*graph.lastNode()) == std::vector{h, model->constants()[0]});
  CHECK(graph.output(0)->soleUser() == &graph.returnNode());

  h->replaceAllUsesWith(graph.inputs()[0]);
  CHECK(eraseDeadCode(*model) == 1);
  CHECK(graph.inputs()[0]->useCount() == 2);
  CHECK_NOTHROW(checkInvariants(*model));
}

TEST_CASE("use lists survive the growth of an operand list", "[ir]") {
  const auto model = modelWithBranch();
  Value* x = model->graph().inputs()[0];
  Node& sum = model->graph().addNode(Op::Sum, {x});
  for (size_t i = 1; i < 100; ++i) sum.setInput(i, x);
  CHECK(x->useCount() == 101);
  CHECK_NOTHROW(checkInvariants(*model));
  model->graph().eraseNode(sum);
  CHECK(x->hasOneUse());
}

TEST_CASE("sorting follows captures, and the verifier notices what it mends", "[ir]") {
  const auto model = modelWithBranch();
  Graph& graph = model->graph();
  graph.moveNode(*graph.firstNode());
  CHECK_THROWS_WITH(checkInvariants(*model), ContainsSubstring("reads 'h', which is not defined"));
  sortTopologically(graph);
  CHECK(graph.firstNode()->is(Op::Exp));

  graph.firstNode()->setInput(0, graph.output(0));
  CHECK_THROWS_WITH(sortTopologically(graph), ContainsSubstring("cycle"));
}

TEST_CASE("the verifier refuses a value from a sibling branch", "[ir]") {
  const auto model = modelWithBranch();
  const Node& branch = *model->graph().lastNode();
  branch.subgraph("else_branch")
      ->firstNode()
      ->setInput(0, branch.subgraph("then_branch")->output(0));
  CHECK_THROWS_AS(checkInvariants(*model), Error);
}

TEST_CASE("a chain stored backwards is sorted without recursion", "[ir]") {
  const auto model = modelWithBranch();
  Graph& graph = model->graph();
  Value* value = graph.inputs()[0];
  for (int i = 0; i < 100'000; ++i)
    value = graph.addNode(Op::Neg, {value}, {}, 1, graph.firstNode()).output();
  sortTopologically(graph);
  CHECK_NOTHROW(checkInvariants(*model));
}

TEST_CASE("a clone is equal and independent", "[ir]") {
  auto model = modelWithBranch();
  const auto copy = cloneModel(*model);
  model.reset();
  CHECK_NOTHROW(checkInvariants(*copy));
  CHECK(testing::structuralDifference(*modelWithBranch(), *copy).empty());
  CHECK_THAT(dump(*copy), ContainsSubstring("float[N]"));

  copy->graph().firstNode()->setAttribute("extra", int64_t{1});
  CHECK_FALSE(testing::structuralDifference(*modelWithBranch(), *copy).empty());
}

TEST_CASE("large new constants spill to disk and read back", "[ir]") {
  Model model;
  constexpr int64_t kBytes = 40 << 20;
  const auto add = [&](char fill) {
    return model.addConstant(Tensor::fromBytes(DType::UInt8, {kBytes}, std::string(kBytes, fill)))
        ->constant();
  };
  CHECK(std::holds_alternative<std::string>(add(1)->storage()));
  const TensorPtr spilled = add(7);
  CHECK(std::holds_alternative<Tensor::FileRange>(spilled->storage()));
  CHECK(spilled->uniformValue() == 7);
}

TEST_CASE("a uniform value is exact", "[ir]") {
  Ints values(1000, 3);
  CHECK(Tensor::list(values)->uniformValue() == 3);
  values.back() = 4;
  CHECK_FALSE(Tensor::list(values)->uniformValue());
  CHECK_FALSE(Tensor::list(Ints{(int64_t{1} << 53) + 1})->uniformValue());
  CHECK_FALSE(Tensor::fromDoubles(DType::Float, {2}, std::vector{0.0, -0.0})->uniformValue());
}

TEST_CASE("16-bit floats round to nearest, ties to even", "[ir]") {
  const auto half = [](double value) { return static_cast<double>(Half(value)); };
  CHECK(half(65504) == 65504);
  CHECK(std::isinf(half(65520)));
  CHECK(half(2049) == 2048);
  CHECK(half(-2051) == -2052);
  CHECK(half(0x1p-24) == 0x1p-24);
  CHECK(half(0x1p-25) == 0);
  CHECK(std::isnan(half(std::nan(""))));
  CHECK(static_cast<double>(BrainHalf(259)) == 260);
  CHECK(Tensor::scalar(DType::Float16, 1)->bytes()->as<uint16_t>()[0] == 0x3C00);
  CHECK(Tensor::scalar(DType::BFloat16, -2)->bytes()->as<uint16_t>()[0] == 0xC000);
}

TEST_CASE("text from a model cannot steer a terminal", "[ir]") {
  CHECK(printable("a\x1b[2J\n") == "a\\x1b[2J\\x0a");
  CHECK(printable("modèle 积") == "modèle 积");
  CHECK(printable("\xc2\x9b\xff") == "\\xc2\\x9b\\xff");
}

TEST_CASE("only a close name is suggested", "[ir]") {
  const std::vector<std::string> names{"fuse", "fold-constants"};
  CHECK(closestMatch("Fold-constant", names) == "fold-constants");
  CHECK(closestMatch("quantize", names).empty());
}

}  // namespace
}  // namespace onnxopt
