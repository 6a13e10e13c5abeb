#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kTwoSteps =
    R"(g (float[N,64] x) => (float[N,64] y) { ["first"] a = Sin(x)  y = Softmax(a) })";

TEST_CASE("bench times each model on the shapes that it is given", "[cli][bench]") {
  const Shell shell;
  shell.model("a.onnx", kTwoSteps);
  shell.ok("onnxopt a.onnx b.onnxtxt");
  const Outcome run =
      shell.run("onnxopt bench a.onnx b.onnxtxt --input-shape x=7x64 --seconds 0.01 --json");
  CHECK(run.err.empty());
  CHECK_THAT(jsonAt(run.out, "/samples/0"), ContainsSubstring("float[7,64]"));
  CHECK(jsonAt(run.out, "/models/1/path") == "b.onnxtxt");
  CHECK(std::stoi(jsonAt(run.out, "/models/1/runs")) >= 10);
  const auto figure = [&](const std::string& at) { return std::stod(jsonAt(run.out, at)); };
  CHECK(figure("/models/0/load_seconds") > 0);
  CHECK(figure("/models/1/speedup") == figure("/models/0/seconds") / figure("/models/1/seconds"));
  CHECK_THAT(shell.fails(0, "onnxopt bench a.onnx --seconds 0.01"),
             ContainsSubstring("--input-shape"));
  shell.fails(2, "onnxopt bench a.onnx --input-shape absent=1");
  shell.fails(2, "onnxopt bench");
}

TEST_CASE("bench profiles by operator and node, and leaves no file", "[cli][bench]") {
  const Shell shell;
  shell.model("a.onnx", kTwoSteps);
  CHECK_THAT(shell.ok("TMPDIR=$PWD onnxopt bench a.onnx --set-dim N=99 --seconds 0.01 --profile"),
             ContainsSubstring("Softmax") && ContainsSubstring("first") && ContainsSubstring("#"));
  CHECK(shell.list() == "a.onnx");
}

TEST_CASE("bench gives one line to a model that cannot run, and times the rest", "[cli][bench]") {
  const Shell shell;
  shell.model("a.onnx", kTwoSteps);
  shell.model("custom.onnx", "g (float[N,64] x) => (float[N,64] y) { y = local.Op(x) }");
  const Outcome run = shell.run("onnxopt bench custom.onnx a.onnx --set-dim N=1 --seconds 0.01");
  CHECK(run.status == 1);
  CHECK_THAT(run.out, ContainsSubstring("a.onnx") && !ContainsSubstring("custom.onnx"));
  CHECK_THAT(run.err, ContainsSubstring("custom.onnx"));
  CHECK(run.err.find('\n') == run.err.size() - 1);
}

}  // namespace
}  // namespace onnxopt::testing
