#include <catch2/catch_test_macros.hpp>

#include "ir/census.h"
#include "ir/shape/inference.h"
#include "passes/eval/interpreter.h"
#include "tests/support/exit_networks.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

TEST_CASE("a pool or a suppression that would take minutes is not folded", "[fold]") {
  const auto model = modelWithGraph(R"(() => (a, b)
    <int64[4] image = {1, 1, 1000, 1000}, int64[3] boxes = {1, 300000, 4}, int64[3] scores = {1, 1, 300000}, int64[1] all = {300000}> {
    i = ConstantOfShape(image)  p = MaxPool<kernel_shape = [500, 500]>(i)  a = ReduceSum(p)
    c = ConstantOfShape(boxes)  s = ConstantOfShape(scores)  n = NonMaxSuppression(c, s, all)  b = ReduceSum(n) })");
  runPasses(*model, {.passes = {"fold-constants"}});
  CHECK(countOperators(*model).contains("MaxPool"));
  CHECK(countOperators(*model).contains("NonMaxSuppression"));
}

TEST_CASE("all folds share one budget, and cheap ones go on without it", "[fold]") {
  const auto model = modelWithGraph(
      "() => (a, b, c) <int64[1] many = {50000}, int64[1] few = {4}> { a = ConstantOfShape(many)  "
      "b = ConstantOfShape(many)  c = ConstantOfShape(few) }");
  inferTypes(*model);
  Evaluator evaluator;
  evaluator.budget() = {.steps = 0, .bytes = 250'000};
  Interpreter interpreter(evaluator);
  std::vector<bool> ran;
  for (Node& node : model->graph().nodes()) {
    Node* const root = &node;
    ran.push_back(interpreter.run({&root, 1}) == nullptr);
  }
  CHECK(ran == std::vector{true, false, true});
}

TEST_CASE("a result that contradicts inference is refused", "[fold]") {
  const auto model = modelWithGraph("() => (y) <float[2] c = {1, 2}> { y = Neg(c) }");
  inferTypes(*model);
  Node* const node = model->graph().firstNode();
  Evaluator evaluator;
  CHECK(Interpreter(evaluator).run({&node, 1}) == nullptr);
  node->output()->type.shape = Dims{3};
  CHECK(Interpreter(evaluator).run({&node, 1}) == node);
}

TEST_CASE("many calls share one budget for inlining", "[fold]") {
  const std::string header = R"(<domain: "local", opset_import: ["" : 17, "local" : 1]>)";
  // Each call expands to 2^15 nodes, by way of twice as many calls.
  const auto model = parseModelText(
      R"(<ir_version: 8, opset_import: ["" : 17, "local" : 1]> g (float x0) => (float x9) {)" +
      exits::repeat("x# = local.F15(x@)", 1, 9) + "}" + header + "F0 (v) => (w) { w = Sin(v) }" +
      exits::repeat(header + "F# (v) => (w) { h = local.F@(v)  w = local.F@(h) }", 1, 15));
  const PassReport report = runPasses(*model, {.passes = {"inline-functions"}});
  CHECK(report.warnings.size() == 1);
  CHECK(model->graph().nodeCount() == (2 * 32768) + 7);
}

}  // namespace
}  // namespace onnxopt::testing
