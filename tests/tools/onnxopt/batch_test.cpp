#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kSmallModel = "g (float[2] x) => (float[2] y) { a = Identity(x) y = Neg(a) }";

/// Runs a batch from in/ to out/, and returns the models' statuses with spaces between.
std::string statuses(const Shell& shell, const std::string& flags = "", int status = 0) {
  shell.fails(status, "onnxopt batch in out --report r.json " + flags);
  return shell.ok(
      R"(grep '^      "status"' r.json | cut -d '"' -f 4 | paste -sd ' ' | tr -d '\n')");
}

TEST_CASE("A batch mirrors the tree, and a bad model stops no other", "[cli][batch]") {
  const Shell shell;
  shell.write("in/a.onnx", "<html>");
  shell.write("in/notes.txt", "");
  shell.model("in/deep/er/B.ONNX", kSmallModel);
  shell.ok("ln -s nowhere in/z.onnx; ln -s .. in/deep/loop");
  CHECK(statuses(shell, "-j 2 --report r.md", 1) == "failed optimized failed");
  const std::string report = shell.read("r.json");
  CHECK_THAT(jsonAt(report, "/models/0/error"),
             ContainsSubstring("in/a.onnx") && ContainsSubstring("HTML"));
  CHECK(jsonAt(report, "/models/1/path") == "deep/er/B.ONNX");
  CHECK(jsonAt(report, "/models/1/report/nodes_after") == "1");
  CHECK_THAT(shell.read("r.md"), ContainsSubstring("| `deep/er/B.ONNX` | optimized | 2 | 1 |"));
  CHECK(shell.ok("find out -iname '*.onnx'") == "out/deep/er/B.ONNX\n");
}

TEST_CASE("A batch passes over macOS's twins and a folder that it cannot list", "[cli][batch]") {
  const Shell shell;
  shell.model("in/m.onnx", kSmallModel);
  shell.write("in/._m.onnx", "Mac OS X");
  // Permissions do not stop root, but a path that is too long does.
  const std::string warnings = shell.fails(0, R"(
    (cd in; name=$(printf 'd%.0s' {1..250}); for i in {1..17}; do mkdir $name; cd -P $name; done)
    onnxopt batch in out
    rm -r in/d*)");
  CHECK_THAT(warnings, ContainsSubstring("warning") && ContainsSubstring("cannot list it"));
  CHECK(shell.ok("ls -A out") == ".onnxopt\nm.onnx\n");
}

TEST_CASE("A batch copies other files on request, but no weights", "[cli][batch]") {
  const Shell shell;
  shell.model("in/a.onnx", kSmallModel);
  shell.modelWithData("in/onnx/weights");
  shell.write("blob", "{}");
  shell.write("in/onnx/empty.txt", "");
  shell.write("in/.git/config", "");
  shell.ok("mv in/onnx/weights in/onnx/b.onnx; ln -s ../blob in/config.json");
  const std::string files =
      "cd out; find . -type f -not -path './.onnxopt/*' | sort | paste -sd ' '";

  shell.ok("onnxopt batch in out --copy-other-files --dry-run; test ! -e out");
  CHECK_THAT(shell.ok("onnxopt batch in out --shard 1/2"),
             ContainsSubstring("Stayed behind: 'config.json', 'onnx/empty.txt';"));
  CHECK_THAT(shell.ok("onnxopt batch in out --copy-other-files"), ContainsSubstring("Copied"));
  CHECK(shell.ok(files) ==
        "./a.onnx ./config.json ./onnx/b.onnx ./onnx/b.onnx.data ./onnx/empty.txt\n");
  CHECK_THAT(shell.ok("onnxopt batch in out --copy-other-files"), !ContainsSubstring("Copied"));
  shell.ok("printf '[]' >blob; onnxopt batch in out --copy-other-files");
  CHECK(shell.read("out/config.json") == "[]");
}

TEST_CASE("Copied files stay private, and none is lost in silence", "[cli][batch]") {
  const Shell shell;
  shell.model("in/a.onnx", kSmallModel);
  shell.ok(R"(cd in; mkdir keys; touch secret serve.sh keys/key; echo card >README.md
    chmod 600 secret; chmod 755 serve.sh; chmod 700 keys; ln -s keys tokenizer)");
  const std::string copy = "onnxopt batch in out --copy-other-files";
  CHECK_THAT(shell.fails(0, copy), ContainsSubstring("in/tokenizer: it is a link to a folder"));
  CHECK(shell.ok("cd out; stat -c %a secret serve.sh keys") == "600\n755\n700\n");
  CHECK(shell.ok("chmod 644 out/secret; " + copy + " -q; stat -c %a out/secret") == "600\n");
  shell.fails(2, copy + " --report out/README.md");
  CHECK(shell.read("out/README.md") == "card\n");
}

TEST_CASE("A quiet check names the models that would change", "[cli][batch]") {
  const Shell shell;
  shell.model("in/a.onnx", kSmallModel);
  shell.ok("onnxopt in/a.onnx in/b.onnx");
  CHECK(shell.fails(4, "onnxopt batch in --check -q") ==
        "onnxopt: warning: in/a.onnx: it would change\n");
}

TEST_CASE("A size in a batch need only concern some of the models", "[cli][batch]") {
  const Shell shell;
  shell.model("in/a.onnx", "g (float[batch] x) => (float[batch] y) { y = Neg(x) }");
  shell.model("in/b.onnx", "g (float[seq] ids) => (float[seq] y) { y = Neg(ids) }");
  shell.ok("onnxopt batch in out --set-dim batch=2 --input-shape ids=3");
  CHECK(jsonAt(shell.ok("onnxopt inspect out/a.onnx --json"), "/outputs/0/type") == "float[2]");
  CHECK(jsonAt(shell.ok("onnxopt inspect out/b.onnx --json"), "/outputs/0/type") == "float[3]");
  shell.ok("onnxopt batch in out --set-dim seq=2 --shard 1/2");
  CHECK_THAT(shell.fails(2, "onnxopt batch in new --set-dim btach=2"),
             ContainsSubstring("'batch'"));
  CHECK_THAT(shell.fails(2, "onnxopt batch in new --input-shape id=2"), ContainsSubstring("'ids'"));
  shell.ok("test ! -e new");
}

TEST_CASE("A job that is killed stops no other", "[cli][batch]") {
  const Shell shell;
  shell.endlessModel("in/a-endless.onnx");
  shell.model("in/b.onnx", kSmallModel);
  const std::string error = shell.fails(1, R"(
    onnxopt batch in out -j 1 --verify &
    until job=$(cat /proc/$!/task/$!/children); [[ $job ]]; do sleep 0.01; done
    kill -KILL $job
    wait $!)");
  CHECK_THAT(error, ContainsSubstring("a-endless.onnx: its process was ended by signal 9"));
  CHECK(shell.ok("ls out") == "b.onnx\n");
}

TEST_CASE("A batch redoes exactly what changed", "[cli][batch]") {
  const Shell shell;
  shell.modelWithData("in/a.onnx");
  shell.model("in/b.onnx", kSmallModel);
  REQUIRE(statuses(shell) == "optimized optimized");
  const std::pair<std::string, std::string> steps[] = {
      {"touch in/*", "up-to-date up-to-date"},
      {"cp -r in in2; cp -r out out2; rm -r in out; mv in2 in; mv out2 out",
       "up-to-date up-to-date"},
      {"touch -r in/a.onnx.data t; printf x | dd of=in/a.onnx.data conv=notrunc; touch -r t "
       "in/a.onnx.data",
       "optimized up-to-date"},
      {"rm out/a.onnx.data", "optimized up-to-date"},
      {"echo >>out/b.onnx", "up-to-date optimized"},
      {"cp out/b.onnx in/b.onnx", "up-to-date optimized"},
      {"echo '{' >out/.onnxopt/a.onnx.json", "optimized up-to-date"},
      {R"(sed -i 's/"format": 1/"format": 2/' out/.onnxopt/a.onnx.json)", "optimized up-to-date"},
      {R"(sed -i 's/"version": "/&old/' out/.onnxopt/b.onnx.json)", "up-to-date optimized"},
      {"mv in/a.onnx.data aside; rm out/a.onnx.data", "optimized up-to-date"},
      {"mv aside in/a.onnx.data", "optimized up-to-date"},
  };
  for (const auto& [change, expected] : steps) {
    INFO(change);
    shell.ok(change);
    CHECK(statuses(shell) == expected);
  }
  CHECK(jsonAt(shell.read("r.json"), "/models/1/report/nodes_after") == "1");
  CHECK(statuses(shell, "--threads 1 --verbose -j 1") == "up-to-date up-to-date");
  CHECK(statuses(shell, "--force") == "optimized optimized");
  CHECK(statuses(shell, "--passes=none") == "optimized optimized");
  shell.write("c.toml", "passes = ['none']");
  CHECK(statuses(shell, "--config c.toml") == "up-to-date up-to-date");
}

TEST_CASE("Models of a batch may share data, or name it alike", "[cli][batch]") {
  const Shell shell;
  shell.modelWithData("in/a/m.onnx", 2);
  shell.modelWithData("in/b/m.onnx", 3);
  shell.ok("cp in/a/m.onnx in/a/twin.onnx");
  CHECK(statuses(shell, "-j 3") == "optimized optimized optimized");
  shell.ok("for m in a/m a/twin b/m; do onnxopt verify in/$m.onnx out/$m.onnx; done");
}

TEST_CASE("An output never finds another model's weights under the name of its missing data",
          "[cli][batch]") {
  const Shell shell;
  shell.modelWithData("in/b.onnx", 2);
  shell.modelWithData("in/c.onnx", 3);
  shell.ok("cd in; mv b.onnx a.onnx; rm b.onnx.data; mv c.onnx b.onnx");
  CHECK(statuses(shell, "", 1) == "failed optimized");
  CHECK(shell.ok("ls out") == "b.onnx\nb.onnx.data\n");
}

TEST_CASE("An output never finds its own older weights under the name of its missing data",
          "[cli][batch]") {
  const Shell shell;
  shell.modelWithData("in/a.onnx");
  shell.ok("onnxopt batch in out; cp out/a.onnx older.onnx; rm in/a.onnx.data");
  if (GENERATE(false, true)) shell.ok("rm -r out/.onnxopt");
  CHECK_THAT(shell.fails(1, "onnxopt batch in out"), ContainsSubstring("delete out/a.onnx.data"));
  CHECK(shell.read("out/a.onnx") == shell.read("older.onnx"));
}

TEST_CASE("A batch replaces its own data files, and none that a copy reads", "[cli][batch]") {
  const Shell shell;
  shell.modelWithData("in/a.onnx");
  shell.ok("onnxopt batch in out; rm out/a.onnx; onnxopt batch in out");
  CHECK(shell.ok("ls out") == "a.onnx\na.onnx.data\n");
  shell.ok("cp out/a.onnx out/kept.onnx; cp -r in older");
  shell.modelWithData("in/a.onnx", 3);
  shell.ok("onnxopt batch in out; onnxopt verify older/a.onnx out/kept.onnx");
  shell.ok("onnxopt verify in/a.onnx out/a.onnx");
}

TEST_CASE("A batch knows its data files by any name", "[cli][batch]") {
  const Shell shell;
  shell.write("in/sub/w", "abcd");
  shell.write("m.onnxtxt", R"(<ir_version: 8, opset_import: ["": 17]>
    g () => (uint8[4] w) <uint8[4] w = ["location": "sub\\w"]> {})");
  shell.ok("onnxopt m.onnxtxt in/m.onnx");
  REQUIRE(statuses(shell) == "optimized");
  shell.write("in/sub/w", "efgh");
  CHECK(statuses(shell, "--depfile d") == "optimized");
  CHECK_THAT(shell.read("d"), ContainsSubstring("in/sub/w"));
  shell.fails(2, "onnxopt batch in out --report in/sub/w");
  shell.fails(2, "onnxopt in/m.onnx o.onnx --report in/sub/w");
  CHECK(shell.read("in/sub/w") == "efgh");
}

TEST_CASE("Shards cover the models once, and may share a folder inside the input", "[cli][batch]") {
  const Shell shell;
  shell.model("in/a.onnx", kSmallModel);
  shell.ok("for m in b c d e; do cp in/a.onnx in/$m.onnx; done");
  shell.ok("onnxopt batch in in/out --shard 2/2");
  CHECK(shell.ok("ls in/out") == "b.onnx\nd.onnx\n");
  CHECK_THAT(shell.ok("onnxopt batch in in/out --shard 1/2"), !ContainsSubstring("up-to-date"));
  CHECK(shell.ok("onnxopt batch in in/out | grep -c 'onnx .*up-to-date'") == "5\n");
  CHECK(shell.ok("onnxopt batch in in/out --shard 9/9").empty());
  shell.fails(2, "onnxopt batch in out --shard 0/2");
  shell.fails(2, "onnxopt batch in out --shard 3/2");
}

TEST_CASE("A batch never writes among its inputs", "[cli][batch]") {
  const Shell shell;
  shell.model("in/a.onnx", kSmallModel);
  shell.model("in/in/a.onnx", kSmallModel);
  shell.ok("ln -s in link; mkdir empty");
  const std::string before = shell.list();
  for (const std::string folder : {"in", "in/", "link", "."}) {
    CHECK_THAT(shell.fails(2, "onnxopt batch in " + folder), ContainsSubstring("among the inputs"));
  }
  CHECK_THAT(shell.fails(1, "onnxopt batch empty out"), ContainsSubstring("no .onnx file"));
  CHECK_THAT(shell.fails(1, "onnxopt batch nowhere out"), ContainsSubstring("nowhere"));
  CHECK_THAT(shell.fails(1, "onnxopt batch in in/a.onnx"), ContainsSubstring("not a folder"));
  shell.ok("onnxopt batch in out --dry-run");
  shell.fails(4, "onnxopt batch in --check");
  CHECK(shell.list() == before);
  shell.ok("onnxopt batch in out; onnxopt batch out --check");
}

}  // namespace
}  // namespace onnxopt::testing
