#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"
#include "tools/onnxopt/library/onnxopt.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr const char* kLibraryModel = "testdata/models/bert.onnx";

TEST_CASE("The C++ interface writes what the command does for the same options", "[library]") {
  const Scratch folder;
  writeFile(folder / "c.toml", "strip = true\njobs = 2\n");
  const OptimizeSummary summary =
      optimize(kLibraryModel, folder / "out.onnx",
               {.skipPasses = {"prepack"},
                .verify = true,
                .flags = {"--opset", "23", "--rename=input_ids=ids", "--rtol=0.01", "--config",
                          folder / "c.toml"}});
  const Shell shell;
  shell.ok(
      "onnxopt $REPO/testdata/models/bert.onnx out.onnx --skip-passes prepack --opset 23"
      " --rename input_ids=ids --strip");
  CHECK((readFile(folder / "out.onnx") == shell.read("out.onnx")));
  CHECK(summary.bytesAfter == shell.read("out.onnx").size());
  CHECK(jsonAt(summary.reportJson, "/nodes_after") == std::to_string(summary.nodesAfter));
  CHECK(jsonAt(summary.reportJson, "/verification/passed") == "true");
}

TEST_CASE("In the C++ interface a flag replaces its field", "[library]") {
  const Scratch folder;
  const auto run = [&](const std::vector<std::string>& flags) {
    return optimize(kLibraryModel, folder / "out.onnx", {.passes = {"none"}, .flags = flags});
  };
  CHECK(run({"--dry-run", "--passes=default"}).nodesAfter < run({"--dry-run"}).nodesAfter);
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("The C++ interface refuses what the command would", "[library]") {
  const Scratch folder;
  const auto run = [&](const std::vector<std::string>& flags) {
    optimize(kLibraryModel, folder / "out.onnx", {.flags = flags});
  };
  CHECK_THROWS_WITH(run({"--precison=int8"}), ContainsSubstring("--precision"));
  CHECK_THROWS_WITH(run({"--max-error=0.1"}), ContainsSubstring("does nothing without"));
  CHECK_THROWS_WITH(run({"strip"}), ContainsSubstring("neither a flag"));
  CHECK_THROWS_AS(run({"--report=r.json"}), std::runtime_error);
  CHECK(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace onnxopt::testing
