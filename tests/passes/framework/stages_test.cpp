#include <absl/strings/str_join.h>

#include <catch2/catch_test_macros.hpp>

#include "passes/framework/pass_manager.h"
#include "passes/framework/rewriter.h"
#include "tests/support/equivalence.h"
#include "tests/support/rule_file.h"
#include "tests/support/scratch.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

std::string scheduleFor(const PassOptions& options) {
  return absl::StrJoin(scheduleOf(options), " ",
                       [](std::string* out, const Pass* pass) { *out += pass->name; });
}

TEST_CASE("named passes keep their order, between surgery and lowering", "[stages]") {
  CHECK(scheduleFor({.passes = {"none"}}) == "");
  CHECK(scheduleFor({.passes = {"fuse", "mark-padding", "simplify"}}) ==
        "fuse mark-padding simplify work-around-faults");
  CHECK(scheduleFor({.passes = {"work-around-faults", "fuse"},
                     .precision = {.type = Precision::Int8},
                     .outputSlices = {{"y", ":1"}}}) ==
        "slice-outputs fuse precision fuse work-around-faults");
}

TEST_CASE("what a later stage builds meets only the rules that last", "[stages]") {
  const auto operatorsAfter = [](Stage rulesLastThrough) {
    const Pass tidy{.name = "tidy",
                    .summary = "",
                    .addRules =
                        [](RuleSet& rules) {
                          rules.add({.name = "drop",
                                     .summary = "",
                                     .roots = {Op::Identity},
                                     .apply = [](Node& node, Rewriter& rewriter) {
                                       rewriter.replaceNode(node, node.inputs());
                                       return true;
                                     }});
                        },
                    .rulesLastThrough = rulesLastThrough};
    const Pass late{.name = "late",
                    .summary = "",
                    .stage = Stage::Lower,
                    .run = [](PassContext& context) -> size_t {
                      Node& reader = *context.model.graph().lastNode();
                      reader.setInput(
                          0,
                          Builder(reader.graph(), &reader).create(Op::Identity, reader.inputs()));
                      return 1;
                    }};
    const auto model = modelWithGraph("(float x) => (float y) { a = Identity(x)  y = Neg(a) }");
    runSchedule(*model, std::vector{&tidy, &late}, {});
    return operatorsOf(*model);
  };
  CHECK(operatorsAfter(Stage::Restructure) == "Identity Neg");
  CHECK(operatorsAfter(Stage::Lower) == "Neg");
}

TEST_CASE("a new node that breaks its schema is reported", "[stages]") {
  const Pass careless{.name = "careless", .summary = "", .run = [](PassContext& context) -> size_t {
                        Graph& graph = context.model.graph();
                        Builder(graph).create(Op::Not, {graph.inputs()[0]});
                        return 1;
                      }};
  const auto model = modelWithGraph("(float x) => (float y) { y = Neg(x) }");
  CHECK_THROWS_AS(runSchedule(*model, std::vector{&careless}, {.checksNewNodes = true}),
                  std::logic_error);
}

TEST_CASE("text tests tell domains apart, and refuse a mistyped setting", "[stages]") {
  const auto gelu = [](const std::string& domain) {
    return modelWithGraph("(float x) => (float y) { y = " + domain + "Gelu(x) }");
  };
  CHECK(structuralDifference(*gelu(""), *gelu("")) == "");
  CHECK(structuralDifference(*gelu("com.microsoft."), *gelu("")) != "");
  const Scratch folder;
  writeFile(folder / "a.onnxtxt", "# value: nan\ng () => () {}\n# expect unchanged\n");
  CHECK_THROWS(readRuleFile(folder / "a.onnxtxt"));
}

}  // namespace
}  // namespace onnxopt::testing
