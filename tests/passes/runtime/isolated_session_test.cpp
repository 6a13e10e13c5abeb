#include "passes/runtime/isolated_session.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

NamedTensors countOf(double n) { return {{"n", Tensor::scalar(DType::Int64, n)}}; }

}  // namespace

TEST_CASE("a child process runs a model with large weights, plain and as deployed", "[runtime]") {
  const auto model = modelWithGraph(R"((int64 n, bool c, float[300,300] w) => (y) {
    y = If(c) <then_branch = t () => (a) { a = Gather(w, n) },
               else_branch = e () => (b) { b = Gather<axis = 1>(w, n) }> })");
  fillLastInput(*model);
  NamedTensors feed = countOf(1);
  feed["c"] = Tensor::scalar(DType::Bool, 1);
  IsolatedSession session(*model, {.asDeployed = GENERATE(false, true)});
  CHECK(session.run(feed).at("y")->toDoubles()->at(0) == (49.0 / 256) - 0.5);
  CHECK(model->graph().inputs().size() == 2);
}

TEST_CASE("sequences and strings reach the child and come back", "[runtime]") {
  const auto model =
      modelWithGraph("(seq(string[N]) words) => (y) { y = ConcatFromSequence<axis = 0>(words) }");
  const NamedTensors outputs =
      IsolatedSession(*model).run({{"words[0]", Tensor::fromStrings({1}, {"a"})},
                                   {"words[1]", Tensor::fromStrings({2}, {"", "bc"})}});
  CHECK(*outputs.at("y")->strings() == std::vector<std::string>{"a", "", "bc"});
}

TEST_CASE("a session outlives a crash and a refusal", "[runtime]") {
  const auto model = modelWithGraph("(int64 n) => (y) { y = Neg(n) }");
  const auto abortAtZero = [](const TensorPtr& output) {
    if (output->uniformValue() == 0) std::abort();
    return output;
  };
  IsolatedSession session(*model, {.session = {.digest = abortAtZero}});
  CHECK_THROWS_AS(session.run(countOf(0)), RuntimeCrash);
  CHECK_THROWS_AS(session.run({}), RuntimeRefusal);
  CHECK(session.run(countOf(2)).at("y")->uniformValue() == -2);
}

TEST_CASE("a library that is not there is named", "[runtime]") {
  const auto model = modelWithGraph("(int64 n) => (y) { y = Neg(n) }");
  CHECK_THROWS_WITH(IsolatedSession(*model, {.library = "absent.so"}),
                    ContainsSubstring("absent.so"));
}

TEST_CASE("the runtime's messages lose their C++", "[runtime]") {
  CHECK(plainMessage("Status Message: /src/core/ops.h:583 void onnxruntime::Walk::Append(long, "
                     "std::function<void(int)>) const [with T = float; U = int] a == 1 || a == b "
                     "was false. Cannot broadcast (3 by 4)\n") ==
        "Status Message: Cannot broadcast (3 by 4)");
  CHECK(plainMessage("concat.cc:154 Prepare Axis 1 (of 2) differs") == "Axis 1 (of 2) differs");
  CHECK(plainMessage("Missing input: x.h") == "Missing input: x.h");
}

}  // namespace onnxopt::testing
