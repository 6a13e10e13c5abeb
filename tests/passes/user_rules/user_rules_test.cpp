#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/invariants.h"
#include "passes/inspect/describe.h"
#include "tests/support/scratch.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kHeader = R"(<ir_version: 10, opset_import: ["" : 21]> rules () => () {})";

std::string function(const std::string& domain, const std::string& text) {
  return "\n<domain: \"" + domain + R"(", opset_import: ["" : 21, "com.microsoft" : 1]> )" + text;
}

std::string rule(const std::string& find, const std::string& replace) {
  return function("find", "mine " + find) + function("replace", "mine " + replace);
}

/// The operators after the rules, and then how often `mine` fired: "Add Neg: 1".
std::string rewritten(Model& model, const std::string& rules, const std::string& passes = "none",
                      bool compares = true) {
  const Scratch scratch;
  writeFile(scratch / "rules.onnxtxt", kHeader + rules);
  const PassOptions options{.passes = {passes}, .ruleFiles = {scratch / "rules.onnxtxt"}};
  const PassReport report = compares ? runAndCompare(model, options) : runPasses(model, options);
  checkInvariants(model);
  CHECK(report.warnings.empty());
  return operatorsOf(model) + ": " + std::to_string(report.passes.front().rules.at("mine"));
}

std::string rewritten(const std::string& body, const std::string& rules,
                      const std::string& passes = "none") {
  return rewritten(*modelWithGraph("(float[N,2] x, float[N,2] z) => (float[N,2] y) " + body), rules,
                   passes);
}

const std::string kSwish = rule("(x) => (y) { gate = Sigmoid(x)  y = Mul(x, gate) }",
                                "(x) => (y) { y = com.microsoft.QuickGelu<alpha = 1.0>(x) }");

TEST_CASE("A user's pattern matches in either order, and only when it stands alone", "[rules]") {
  CHECK(rewritten("{ s = Sigmoid(x)  y = Mul(x, s) }", kSwish) == "QuickGelu: 1");
  CHECK(rewritten("{ s = Sigmoid(x)  y = Mul(s, x) }", kSwish) == "QuickGelu: 1");
  CHECK(rewritten("{ s = Sigmoid(x)  y = Mul(z, s) }", kSwish) == "Sigmoid Mul: 0");
  CHECK(rewritten("{ s = Sigmoid(x)  m = Mul(x, s)  y = Sub(m, s) }", kSwish) ==
        "Sigmoid Mul Sub: 0");
  // The first order fits the Add, and fails only further up.
  CHECK(rewritten("{ a = Neg(z)  b = Neg(x)  s = Add(a, b)  y = Mul(s, x) }",
                  rule("(p, q) => (y) { a = Neg(p)  b = Neg(q)  s = Add(a, b)  y = Mul(s, p) }",
                       "(p, q) => (y) { a = Neg(p)  s = Sub(a, q)  y = Mul(s, p) }")) ==
        "Neg Sub Mul: 1");
}

TEST_CASE("A user's rule compares and carries attributes", "[rules]") {
  const std::string replace =
      "<a> (x) => (y) { s = Constant<value_float: float = @a>()  y = PRelu(x, s) }";
  const std::string any = rule("<a> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }", replace);
  CHECK(rewritten("{ y = LeakyRelu<alpha = 0.5>(x) }", any) == "PRelu: 1");
  CHECK(rewritten("{ y = LeakyRelu(x) }", any) == "PRelu: 1");

  const std::string plain =
      rule("(x) => (y) { s = Softmax(x)  y = Log(s) }", "(x) => (y) { y = LogSoftmax(x) }");
  CHECK(rewritten("{ s = Softmax<axis = -1>(x)  y = Log(s) }", plain) == "LogSoftmax: 1");
  CHECK(rewritten("{ s = Softmax<axis = 0>(x)  y = Log(s) }", plain) == "Softmax Log: 0");
}

TEST_CASE("A user's rule compares and carries constants", "[rules]") {
  const std::string twice = rule("(x) => (y) { c = Constant<value_float = 2.0>()  y = Mul(x, c) }",
                                 "(x) => (y) { y = Add(x, x) }");
  CHECK(rewritten("<float c = {2}> { y = Mul(c, x) }", twice) == "Add: 1");
  CHECK(rewritten("<float c = {3}> { y = Mul(c, x) }", twice) == "Mul: 0");
  CHECK(rewritten("<float c = {1.5}> { m = Mul(x, c)  s = Sigmoid(m)  y = Mul(x, s) }",
                  rule(R"(<a> (x) => (y) { c = Constant<value_float: float = @a>()
                          m = Mul(x, c)  s = Sigmoid(m)  y = Mul(x, s) })",
                       "<a> (x) => (y) { y = com.microsoft.QuickGelu<alpha: float = @a>(x) }")) ==
        "QuickGelu: 1");
}

TEST_CASE("A user's rule with two outputs forms no cycle", "[rules]") {
  const std::string both = rule("(a, b) => (n, y) { n = Neg(a)  y = Mul(n, b) }",
                                "(a, b) => (n, y) { n = Neg(a)  m = Mul(a, b)  y = Neg(m) }");
  CHECK(rewritten("{ n = Neg(x)  m = Mul(n, z)  y = Sub(m, n) }", both) == "Neg Mul Neg Sub: 1");
  CHECK(rewritten("{ n = Neg(x)  e = Exp(n)  y = Mul(n, e) }", both) == "Neg Exp Mul: 0");
}

TEST_CASE("A user's rule runs before and beside ours, and not on its own work", "[rules]") {
  const std::string doubled =
      rule("(x) => (y) { y = Abs(x) }", "(x) => (y) { a = Abs(x)  y = Sin(a) }");
  const auto model = modelWithGraph("(float[2] x) => (float[2] y) { y = Abs(x) }");
  CHECK(rewritten(*model, doubled, "default", /*compares=*/false) == "Abs Sin: 1");
  CHECK(rewritten("{ s = Sigmoid(x)  i = Identity(s)  y = Mul(x, i) }", kSwish, "default") ==
        "QuickGelu: 1");

  const auto calls = parseModelText(R"(<ir_version: 10, opset_import: ["": 21, "local": 1]>
    g (float[2] x) => (float[2] y) { n = Identity(x)  y = local.f(n) }
    <domain: "local", opset_import: ["": 21]> f (x) => (y) { y = Exp(x) })");
  CHECK(rewritten(*calls,
                  rule("(x) => (y) { n = Identity(x)  y = Exp(n) }", "(x) => (y) { y = Exp(x) }"),
                  "default") == "Exp: 1");
}

TEST_CASE("An operator that ONNX lacks is named until a rule replaces it", "[rules]") {
  const auto model = modelWithGraph("(float[N] x) => (float[N] y) { y = Erfc(x) }");
  const PassReport report = runPasses(*model, {});
  REQUIRE(report.warnings.size() == 1);
  CHECK_THAT(report.warnings[0], ContainsSubstring("no operator 'Erfc'"));
  CHECK(describeModel(*cloneModel(*model)).warnings == report.warnings);

  const std::string repair =
      rule("(x) => (y) { y = Erfc(x) }",
           "(x) => (y) { one = Constant<value_float = 1.0>()  e = Erf(x)  y = Sub(one, e) }");
  CHECK(rewritten(*model, repair, "none", /*compares=*/false) == "Erf Sub: 1");
}

TEST_CASE("A misspelled pattern gets a suggestion", "[rules]") {
  const Scratch scratch;
  writeFile(scratch / "rules.onnxtxt",
            kHeader + rule("(x) => (y) { y = Sigmod(x) }", "(x) => (y) { y = Neg(x) }"));
  const PassReport report =
      runPasses(*modelWithGraph("(float[N] x) => (float[N] y) { y = Sigmoid(x) }"),
                {.ruleFiles = {scratch / "rules.onnxtxt"}});
  REQUIRE(report.notes.size() == 1);
  CHECK_THAT(report.notes[0], ContainsSubstring("did you mean 'Sigmoid'"));
}

TEST_CASE("A user's rule of another opset must mean the same in the model's", "[rules]") {
  const auto apply = [](int opset, const std::string& node) {
    const auto model = modelWithGraph(
        "(float[1,2,4,4] x, float[1,4] r, int64[1] i) => (y) { y = RoiAlign(x, r, i) }");
    const std::string replace = R"( <domain: "replace", opset_import: ["" : )" +
                                std::to_string(opset) + "]> mine (x, r, i) => (y) { " + node + " }";
    return rewritten(*model,
                     function("find", "mine (x, r, i) => (y) { y = RoiAlign(x, r, i) }") + replace,
                     "none", /*compares=*/false);
  };
  const std::string pooled = "p = GlobalMaxPool(x)  ";
  CHECK(apply(16, "y = RoiAlign(x, r, i)") == "RoiAlign: 1");
  CHECK(apply(11, pooled + "y = Softmax<axis = -1>(p)") == "GlobalMaxPool Softmax: 1");
  for (const std::string& node :
       {std::string("y = RoiAlign(x, r, i)"), pooled + "y = Softmax(p)", pooled + "y = Split(p)"})
    CHECK_THROWS_WITH(apply(11, node), ContainsSubstring("may mean something else"));
}

TEST_CASE("A bad rule is refused with its name and the cause", "[rules]") {
  const std::string neg = "(x) => (y) { y = Neg(x) }";
  const std::pair<std::string, std::string> cases[] = {
      {function("find", "mine " + neg), "'replace' has no function"},
      {function("replace", "mine " + neg), "'find' has no function"},
      {function("fnd", "mine " + neg), "its domain is 'fnd'"},
      {rule(neg, neg) + function("find", "mine " + neg), "taken"},
      {rule(neg, "(x, w) => (y) { y = Add(x, w) }"), "1 inputs, and 'replace' has 2"},
      {rule("(x, w) => (y) { y = Neg(x) }", "(x, w) => (y) { y = Neg(w) }"), "input 'w'"},
      {rule(neg, "(x) => (y) { y = Sigmod(x) }"), "did you mean 'Sigmoid'"},
      {rule(neg, "(x) => (y) { y = acme.Neg(x) }"), "needs the domain \"acme\""},
      {rule(neg, "<a> (x) => (y) { y = Elu<alpha: float = @a>(x) }"), "'@a'"},
      {rule("(x) => (a, b) { a = Neg(x)  b = Abs(x) }", "(x) => (a, b) { a = Neg(x)  b = Abs(x) }"),
       "must lead to one"},
      {rule(neg, "(x) => (y) { y = Swish(x) }"), "--opset 24"},
      {rule(neg, "(x) => (y) { y = IsNaN(x) }"), "into bool"},
      {rule(neg, "(x) => (y) { y = Not(x) }"), "Not does not take"},
      {rule(neg, "(x) => (y) { y = Neg(w) }"), "not defined"},
  };
  for (const auto& [rules, words] : cases) {
    CHECK_THROWS_WITH(rewritten("{ y = Neg(x) }", rules),
                      ContainsSubstring("'mine'") && ContainsSubstring(words));
  }
  CHECK_THROWS_WITH(rewritten("{ y = Neg(x) }", ""), ContainsSubstring("no rule"));
}

}  // namespace
}  // namespace onnxopt::testing
