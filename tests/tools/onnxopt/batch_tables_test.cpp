#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// A detector and a recognizer, with different inputs and outputs.
struct Pipeline : Shell {
  Pipeline() {
    model("in/det/model.onnx", "g (float[n] image) => (float[n] boxes) { boxes = Neg(image) }");
    model("in/rec/model.onnx", R"(g (float[n] crop, float[1] k) => (float[n] text) {
      scaled = Mul(crop, k)  text = Abs(scaled) })");
  }

  /// The name and type of the first output.
  std::string outputOf(const std::string& path) const {
    const std::string json = ok("onnxopt inspect --json " + path);
    return jsonAt(json, "/outputs/0/name") + ": " + jsonAt(json, "/outputs/0/type");
  }

  std::string refusalOf(const std::string& config) const {
    write("c.toml", config);
    return fails(2, "onnxopt batch in out --config c.toml");
  }
};

TEST_CASE_METHOD(Pipeline, "Tables give options to the models that match", "[cli][batch]") {
  write("c.toml", R"(
    set-dim = {n = 1}
    [models."model.onnx"]
    set-dim = {n = 2}
    [models."det/*"]
    set-dim = {n = 3})");
  ok("onnxopt batch in out --config c.toml");
  CHECK(outputOf("out/det/model.onnx") == "boxes: float[3]");
  CHECK(outputOf("out/rec/model.onnx") == "text: float[2]");

  SECTION("and only those are redone when it changes") {
    ok("sed -i 's/{n = 3}/false/' c.toml; onnxopt batch in out --config c.toml --report r.json");
    CHECK(outputOf("out/det/model.onnx") == "boxes: float[n]");
    CHECK(jsonAt(read("r.json"), "/models/1/status") == "up-to-date");
  }
  SECTION("unless the command line has the option") {
    ok("onnxopt batch in out --config c.toml --set-dim n=4");
    CHECK(outputOf("out/det/model.onnx") == "boxes: float[4]");
  }
  SECTION("in a single run too") {
    ok("onnxopt in/det/model.onnx one.onnx --config c.toml");
    CHECK(read("one.onnx") == read("out/det/model.onnx"));
  }
}

TEST_CASE_METHOD(Pipeline, "Each table may have its own samples", "[cli][batch]") {
  const auto writeSample = [&](const std::string& path, char size) {
    // A TensorProto of floats, without a name.
    write(path, std::string{8, size, 16, 1, 74, static_cast<char>(4 * size)} +
                    std::string(4 * size, '?'));
  };
  writeSample("conf/det/input_0.pb", 3);
  writeSample("conf/rec/input_0.pb", 5);
  writeSample("conf/rec/input_1.pb", 1);
  write("conf/c.toml", R"(
    verify = true
    [models."det/*"]
    inputs = "det"
    [models."rec/*"]
    inputs = "rec")");
  ok("onnxopt batch in out --config conf/c.toml --depfile d");
  CHECK_THAT(ok("sed -n '/^out.det/,/[^\\\\]$/p' d"),
             ContainsSubstring("conf/det/input_0.pb") && !ContainsSubstring("conf/rec"));
  writeSample("conf/rec/input_0.pb", 6);
  ok("onnxopt batch in out --config conf/c.toml --report r.json");
  CHECK(jsonAt(read("r.json"), "/models/0/status") == "up-to-date");
  CHECK(jsonAt(read("r.json"), "/models/1/status") == "optimized");
}

TEST_CASE_METHOD(Pipeline, "A mistake in a table is refused with its line", "[cli][batch]") {
  CHECK_THAT(refusalOf("\n[models.'cls/*']"), ContainsSubstring("c.toml:2: 'cls/*' matches no"));
  CHECK_THAT(refusalOf("[models.'/model.onnx']"), ContainsSubstring("matches no"));
  CHECK_THAT(refusalOf("[models.model.onnx]"), ContainsSubstring("quotes"));
  CHECK_THAT(refusalOf("models = 'det'"), ContainsSubstring("expected a table"));
  CHECK_THAT(refusalOf("[models.'*']\nstripp = true"), ContainsSubstring("c.toml:2"));
  CHECK_THAT(refusalOf("[models.'det/*']\nrtol = 1"), ContainsSubstring("c.toml:1: --rtol does"));
  CHECK_THAT(refusalOf("[models.'det/*']\nrename = 'text=t'\n[models.'rec/*']\nrename = 'text=t'"),
             ContainsSubstring("c.toml:1: --rename"));
  ok("test ! -e out");
}

TEST_CASE_METHOD(Pipeline, "An option need only do something for some models", "[cli][batch]") {
  write("c.toml", "rtol = 1\n[models.'det/**']\nverify = true\njobs = 2");
  CHECK_THAT(fails(0, "onnxopt batch in out --config c.toml --report r.json"),
             ContainsSubstring("c.toml:4: jobs concerns the whole run"));
  CHECK(jsonAt(read("r.json"), "/models/0/report/verification/passed") == "true");
  CHECK(jsonAt(read("r.json"), "/models/1/report/verification") == "null");
  ok("onnxopt batch in out --config c.toml --exclude det");
}

TEST_CASE_METHOD(Pipeline, "A name in any edit need only exist in some models", "[cli][batch]") {
  ok("onnxopt batch in out --keep-outputs scaled --slice-output scaled=0 --set-input k=2 "
     "--output-type boxes=double --input-type crop=float16 --rename boxes=b,scaled=s "
     "--keep-nodes boxes");
  CHECK(outputOf("out/det/model.onnx") == "b: double[n]");
  CHECK(outputOf("out/rec/model.onnx") == "s: float[]");
  ok("onnxopt batch in out --cut-inputs scaled --input-shape scaled=7");
  CHECK(outputOf("out/rec/model.onnx") == "text: float[7]");
  for (const std::string edit : {"keep-outputs box", "cut-inputs box", "keep-nodes box",
                                 "slice-output box=0", "set-input box=1", "free-dim box:0=n",
                                 "input-type box=int8", "output-type box=int8", "rename box=b"}) {
    CHECK_THAT(fails(2, "onnxopt batch in new --" + edit), ContainsSubstring("no model with"));
  }
}

TEST_CASE("A batch leaves out what is excluded, with its weights", "[cli][batch]") {
  const Shell shell;
  shell.modelWithData("in/a.onnx");
  shell.modelWithData("in/sub/blob");
  shell.write("in/old/broken.onnx", "<html>");
  shell.write("in/notes.md", "");
  shell.write("in/sub/notes.md", "");
  shell.ok("mv in/sub/blob in/sub/a_old.onnx");
  shell.ok(
      "onnxopt batch in out --copy-other-files --exclude '*_old.onnx' --exclude old/ "
      "--exclude /notes.md");
  CHECK(shell.ok("cd out; find * -type f | sort") == "a.onnx\na.onnx.data\nsub/notes.md\n");
  CHECK_THAT(shell.fails(2, "onnxopt batch in out --exclude '*'"),
             ContainsSubstring("every model"));
}

}  // namespace
}  // namespace onnxopt::testing
