#include "passes/framework/driver.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/eval/evaluator.h"
#include "passes/pipeline/registry.h"

namespace onnxopt {
namespace {

using Catch::Matchers::ContainsSubstring;

std::unique_ptr<Model> parseWithLocals(const std::string& text) {
  return parseModelText(R"(<ir_version: 8, opset_import: ["" : 17, "local" : 1]>)" + text);
}

/// Runs one rule that is not in the registry.
PassReport drive(Model& model, Rule rule) {
  PassReport report;
  const PassOptions options;
  Evaluator evaluator;
  PassContext context{model, options, report, evaluator, {}};
  const ActiveRule active{std::move(rule), &report.passes.emplace_back()};
  Driver(context, {&active, 1}).run();
  return report;
}

TEST_CASE("a rule that never settles is stopped and named", "[driver]") {
  const auto model = parseWithLocals("g (float[2] x) => (float[2] y) { y = Neg(x) }");
  const auto recreate = [](Node& node, Rewriter& rewriter) {
    rewriter.replaceNode(node, {rewriter.create(Op::Neg, node.inputs())});
    return true;
  };
  const PassReport report =
      drive(*model, {.name = "restless", .summary = "", .roots = {Op::Neg}, .apply = recreate});
  REQUIRE(report.warnings.size() == 1);
  CHECK_THAT(report.warnings[0], ContainsSubstring("restless"));
  CHECK(model->graph().nodeCount() == 1);
  CHECK_NOTHROW(checkInvariants(*model));
}

TEST_CASE("a wide node is not visited once per changed operand", "[driver]") {
  const auto model = parseWithLocals("g (float[2] x) => (float[?] y) { y = Concat<axis = 0>(x) }");
  Graph& graph = model->graph();
  Node& concat = *graph.firstNode();
  for (size_t i = 0; i < 1000; ++i)
    concat.setInput(i, graph.addNode(Op::Identity, {graph.inputs()[0]}).output());
  sortTopologically(graph);
  int visits = 0;
  const auto apply = [&](Node& node, Rewriter& rewriter) {
    if (node.is(Op::Concat)) return ++visits, false;
    rewriter.replaceNode(node, node.inputs());
    return true;
  };
  drive(*model,
        {.name = "count", .summary = "", .roots = {Op::Concat, Op::Identity}, .apply = apply});
  CHECK(graph.nodeCount() == 1);
  CHECK(visits == 2);
}

TEST_CASE("passes and rules can be chosen and skipped", "[driver]") {
  const auto nodesLeft = [](const PassOptions& options) {
    const auto model = parseWithLocals(
        "g (float[2] x) => (float[2] y) { a = Identity(x)  dead = Exp(x)  y = Neg(a) }");
    runPasses(*model, options);
    return model->graph().nodeCount();
  };
  CHECK(nodesLeft({}) == 1);
  CHECK(nodesLeft({.passes = {"none"}}) == 3);
  CHECK(nodesLeft({.passes = {"simplify"}}) == 2);
  CHECK(nodesLeft({.skip = {"drop-identity", "eliminate-dead-code"}}) == 3);
  CHECK_THROWS_WITH(nodesLeft({.passes = {"simplfy"}}),
                    ContainsSubstring("did you mean 'simplify'"));
  CHECK_THROWS_AS(nodesLeft({.skip = {"no-such-thing"}}), UsageError);
}

TEST_CASE("a function that calls itself is refused", "[driver]") {
  const auto model = parseWithLocals(R"(g (float[2] x) => (float[2] y) { y = local.F(x) }
      <domain: "local", opset_import: ["" : 17, "local" : 1]> F (v) => (out) { out = local.F(v) })");
  CHECK_THROWS_WITH(runPasses(*model, {}), ContainsSubstring("'F' calls itself"));
}

TEST_CASE("calls that double at each level are left alone", "[driver]") {
  const std::string header = R"(<domain: "local", opset_import: ["" : 17, "local" : 1]>)";
  std::string text = "g (float[2] x) => (float[2] y) { y = local.F40(x) }" + header +
                     "F0 (v) => (out) { out = Neg(v) }";
  for (int level = 1; level <= 40; ++level) {
    const std::string inner = "local.F" + std::to_string(level - 1);
    text.append(header).append("F").append(std::to_string(level)).append(" (v) => (out) { h = ");
    text.append(inner).append("(v)  out = ").append(inner).append("(h) }");
  }
  const auto model = parseWithLocals(text);
  const PassReport report = runPasses(*model, {});
  CHECK(model->graph().nodeCount() == 1);
  CHECK(model->functions.size() == 41);
  CHECK(report.warnings.size() == 1);
}

}  // namespace
}  // namespace onnxopt
