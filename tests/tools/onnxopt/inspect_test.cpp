#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("inspect counts through subgraphs and calls, without Constant nodes", "[cli]") {
  const Shell shell;
  shell.model("m.onnx", R"(g (float[2] x, bool c) => (float[2] y) {
    a = local.twice(x)
    y = If(c) <then_branch = t () => (float[2] p) { p = local.once(a) },
               else_branch = e () => (float[2] q) { q = local.unknown(a) }>
  }
  <domain: "local", opset_import: ["": 17]>
  once (v) => (w) { k = Constant<value_float = 2.0>() w = Mul(v, k) }
  <domain: "local", opset_import: ["": 17, "local": 1]>
  twice (v) => (w) { u = local.once(v) w = local.once(u) }
  <domain: "local", opset_import: ["": 17]>
  uncalled (v) => (w) { w = Neg(v) })");
  const std::string json = shell.ok("onnxopt inspect m.onnx --json");
  CHECK(jsonAt(json, "/operators") == R"({"If":1,"Mul":3,"local::unknown":1})");
  CHECK(jsonAt(json, "/nodes") == "5");
}

TEST_CASE("inspect gives parameters and FLOPs, and points at exit ramps", "[cli]") {
  const Shell shell;
  shell.model("m.onnx", R"(g (float[N,2] x) => (float[N,3] early, float[N,3] late)
    <float[2,2] w = {1, 2, 3, 4}, float[2,3] head = {1, 2, 3, 4, 5, 6}> {
    a = MatMul(x, w)  early = MatMul(a, head)
    b = MatMul(a, w)  late = MatMul(b, head)
  })");
  const std::string json = shell.ok("onnxopt inspect m.onnx --json");
  CHECK(jsonAt(json, "/parameters") == "10");
  CHECK(jsonAt(json, "/flops") == std::to_string(2 * 32 * (4 + 6 + 4 + 6)));
  CHECK_THAT(shell.ok("onnxopt inspect m.onnx"), ContainsSubstring("--exit-ramps='early,late'"));
}

TEST_CASE("inspect sees the same arithmetic in a real export as in its result", "[cli]") {
  const Shell shell;
  shell.ok("cp $REPO/testdata/models/bert.onnx in.onnx; onnxopt in.onnx out.onnx");
  const std::string json = shell.ok("onnxopt diff in.onnx out.onnx --json");
  const double ratio = std::stod(jsonAt(json, "/a/flops")) / std::stod(jsonAt(json, "/b/flops"));
  CHECK(ratio > 0.98);
  CHECK(ratio < 1.02);
}

TEST_CASE("inspect points at a padding marker, which verify passes over", "[cli]") {
  const Shell shell;
  shell.ok("cp $REPO/testdata/models/bert.onnx in.onnx");
  shell.ok("onnxopt in.onnx marked.onnx --passes=mark-padding --pad-id 0 --padding-density 1");
  CHECK_THAT(shell.ok("onnxopt inspect in.onnx"), !ContainsSubstring("Padding marker"));
  CHECK_THAT(shell.ok("onnxopt inspect marked.onnx"), ContainsSubstring("Padding marker"));
  shell.ok("onnxopt verify in.onnx marked.onnx");
}

TEST_CASE("inspect works with and without the data", "[cli]") {
  const Shell shell;
  shell.modelWithData("m.onnx", 5);
  CHECK(jsonAt(shell.ok("onnxopt inspect m.onnx --json"), "/data_files") ==
        R"([{"bytes":65536,"location":"m.onnx.data","present":true,"problem":null}])");
  CHECK(jsonAt(shell.ok("onnxopt inspect m.onnx --tensor w --json"), "/statistics/histogram") ==
        R"([{"count":16384,"from":5.0}])");
  shell.ok("rm m.onnx.data");
  CHECK(jsonAt(shell.ok("onnxopt inspect m.onnx --json"), "/data_files/0/present") == "false");
  CHECK_THAT(
      shell.ok("onnxopt inspect m.onnx --tensor w"),
      ContainsSubstring("in 'm.onnx.data' at offset 0") && ContainsSubstring("data is missing"));
}

TEST_CASE("inspect --tensor gives statistics", "[cli]") {
  const Shell shell;
  // The narrow types are written as their bits.
  shell.model("m.onnx", R"(g (float[2] x) => (float[2] y)
    <float[8] weights = {0, -0.0, -4, 12, 11.5, nan, inf, -inf}, int8[3] small = {1, 3, 3},
     double[2] huge = {-1.5e308, 1.5e308}, float8e4m3fn[3] eight = {126, 127, 129},
     int4[3] four = {120, 1}, string[1] text = {"a"}> { y = Neg(x) })");
  const auto statistic = [&](const std::string& name, const std::string& pointer) {
    return jsonAt(shell.ok("onnxopt inspect m.onnx --json --tensor " + name),
                  "/statistics" + pointer);
  };
  const std::string weights = statistic("weights", "");
  const std::pair<std::string, std::string> expected[] = {
      {"/min", "-4.0"},
      {"/max", "12.0"},
      {"/nans", "1"},
      {"/infinities", "2"},
      {"/sparsity", "0.25"},
      {"/histogram/4", R"({"count":2,"from":0.0})"},
      {"/histogram/15", R"({"count":2,"from":11.0})"}};
  for (const auto& [pointer, value] : expected) CHECK(jsonAt(weights, pointer) == value);
  CHECK(statistic("small", "/histogram") ==
        R"([{"count":1,"from":1.0},{"count":0,"from":2.0},{"count":2,"from":3.0}])");
  CHECK(statistic("huge", "/histogram/15/count") == "1");
  CHECK(statistic("eight", "/max") == "448.0");
  CHECK(statistic("eight", "/min") == "-0.001953125");
  CHECK(statistic("eight", "/nans") == "1");
  CHECK(statistic("four", "/min") == "-8.0");
  CHECK(statistic("four", "/max") == "7.0");
  CHECK(statistic("text", "") == "null");
  CHECK_THAT(shell.ok("onnxopt inspect m.onnx --tensor small"),
             ContainsSubstring("2  " + std::string(40, '#')));
  CHECK_THAT(shell.fails(2, "onnxopt inspect m.onnx --tensor weigths"),
             ContainsSubstring("'weights'"));
}

TEST_CASE("inspect spells out the types that are not tensors", "[cli]") {
  const Shell shell;
  shell.model("m.onnx", "g (float[2] x) => (seq(map(int64, float)) y) { y = local.ZipMap(x) }");
  CHECK(jsonAt(shell.ok("onnxopt inspect m.onnx --json"), "/outputs/0/type") ==
        "seq(map(int64, float))");
}

TEST_CASE("diff puts two models side by side", "[cli]") {
  const Shell shell;
  shell.model("a.onnx", "g (float[N] x, float[N] old) => (float[N] y) { a = Neg(x) y = Neg(a) }");
  shell.model("b.onnx", "g (float[4] x) => (float[N] y, float[4] z) { y = Neg(x) z = Exp(x) }");
  CHECK_THAT(shell.ok("onnxopt diff a.onnx b.onnx --report r.md"), ContainsSubstring("-50.0%"));
  for (const char* row : {"| Neg | 2 | 1 | -50.0% |", "| Exp | 0 | 1 |  |",
                          "| x | `float[N]` | `float[4]` | changed |",
                          "| old | `float[N]` | - | removed |", "| z | - | `float[4]` | added |"}) {
    CHECK_THAT(shell.read("r.md"), ContainsSubstring(row));
  }
  CHECK(jsonAt(shell.ok("onnxopt diff a.onnx b.onnx --json"), "/b/operators/Exp") == "1");
  shell.fails(2, "onnxopt diff a.onnx b.onnx --report b.onnx");
}

TEST_CASE("Names from a model stay text", "[cli]") {
  const Shell shell;
  const std::string name = "\"\x1b[2J|<b>`@all\xFF\"";
  shell.model("m.onnx", "g (float[2] " + name + ") => (float[2] y) { y = Neg(" + name + ") }");
  const std::string printed = shell.ok(
      "onnxopt inspect m.onnx; onnxopt inspect m.onnx --json; onnxopt diff m.onnx m.onnx --report "
      "r.md");
  CHECK(printed.find_first_of("\x1b\xFF") == std::string::npos);
  CHECK_THAT(shell.read("r.md"), ContainsSubstring(R"(| `` \x1b[2J\|<b>`@all\xff `` |)"));
}

TEST_CASE("inspect lists nodes, all of them or those around one", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", R"(g (float[N,2] x) => (float[N,2] y) {
    a = Neg(x)  b = Abs(a)  c = Exp(b)  half = Constant<value = float {0.1}>()
    ["scale"] d = Mul(c, half)  e = Softmax<axis = 1>(d)  f = Sin(e)  y = Cos(f)
  })");
  CHECK(shell.ok("onnxopt inspect in.onnx --around scale") ==
        "  b: float[N, 2] = Abs(a: float[N, 2])\n"
        "  c: float[N, 2] = Exp(b: float[N, 2])\n"
        "> d: float[N, 2] = Mul(c: float[N, 2], half: float[]{0.1})  # scale\n"
        "  e: float[N, 2] = Softmax<axis = 1>(d: float[N, 2])\n"
        "  f: float[N, 2] = Sin(e: float[N, 2])\n");
  CHECK(shell.ok("onnxopt inspect in.onnx --around x | wc -l") == "2\n");
  CHECK(shell.ok("onnxopt inspect in.onnx --nodes | wc -l") == "7\n");
  const std::string json = shell.ok("onnxopt inspect in.onnx --nodes --json");
  CHECK(jsonAt(json, "/nodes/3/inputs/1/contents") == "{0.1}");
  CHECK(jsonAt(json, "/nodes/4/attributes/axis") == "1");
  CHECK_THAT(shell.fails(2, "onnxopt inspect in.onnx --around scal"), ContainsSubstring("'scale'"));

  std::string readers;
  for (int i = 0; i < 100; ++i) readers += "r" + std::to_string(i) + " = Neg(x) ";
  shell.model("wide.onnx", "g (float[2] x) => (float[2] r0) { " + readers + "}");
  CHECK(jsonAt(shell.ok("onnxopt inspect wide.onnx --around x --json"), "/omitted") == "88");
}

}  // namespace
}  // namespace onnxopt::testing
