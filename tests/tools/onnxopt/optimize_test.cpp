#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kSmall = R"(g (float[N] x) => (float[N] y) {
  one = Constant<value_float = 1.5>()
  ["copy"] a = Identity(x)
  y = Add(a, one)
})";

/// LeakSanitizer cannot work under a tracer.
const std::string kTraced = "ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 strace -f ";

TEST_CASE("A real export is optimized, verified and reported", "[cli]") {
  const Shell shell;
  const Outcome run = shell.run(
      "onnxopt $REPO/testdata/models/bert.onnx new/out.onnx --verify --report r.json --report "
      "r.md");
  REQUIRE(run.status == 0);
  CHECK(run.err.empty());
  CHECK_THAT(run.out, ContainsSubstring("Unsqueeze") && ContainsSubstring("Verified") &&
                          !ContainsSubstring("\x1b"));
  const std::string report = shell.read("r.json");
  CHECK(std::stoi(jsonAt(report, "/nodes_after")) < std::stoi(jsonAt(report, "/nodes_before")));
  CHECK(jsonAt(report, "/nodes_after") ==
        jsonAt(shell.ok("onnxopt inspect new/out.onnx --json"), "/nodes"));
  CHECK(jsonAt(report, "/bytes_after") == std::to_string(shell.read("new/out.onnx").size()));
  CHECK(jsonAt(report, "/verification/passed") == "true");
  CHECK_THAT(shell.read("r.md"), ContainsSubstring("| Nodes | " + jsonAt(report, "/nodes_before")));
  CHECK(shell.ok("onnxopt --check --quiet new/out.onnx").empty());
}

TEST_CASE("A Markdown report counts the weights that nothing read", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", "g (float[2] x) => (float[2] y) <float[3] w = {1, 2, 3}> { y = Neg(x) }");
  shell.ok("onnxopt in.onnx out.onnx --report r.md");
  CHECK_THAT(shell.read("r.md"), ContainsSubstring("| Parameters | 3 | 0 |"));
}

TEST_CASE("Every JSON document names the release that wrote it", "[cli]") {
  const Shell shell;
  shell.modelWithData("in/m.onnx");
  const std::string printed = shell.ok("onnxopt --version");
  for (const std::string command :
       {"in/m.onnx --dry-run -q --report /dev/stdout", "batch in out -q --report /dev/stdout",
        "verify in/m.onnx in/m.onnx --json", "diff in/m.onnx in/m.onnx --json",
        "inspect in/m.onnx --json", "inspect in/m.onnx --tensor w --json"}) {
    CHECK("onnxopt " + jsonAt(shell.ok("onnxopt " + command), "/version") + "\n" == printed);
  }
}

TEST_CASE("Bad usage is named, and writes nothing", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  const std::pair<std::string, std::string> cases[] = {
      {"third.onnx", "batch"},
      {"--verfy", "'--verify'"},
      {"--passes=fold-constant", "'fold-constants'"},
      {"--passes=default,", "empty"},
      {"--fold-limit=8Q", "expected a size"},
      {"--fold-limit=1 --fold-limit=2", "more than once"},
      {"--report --verify", "--report needs a value"},
      {"--report= third.onnx", "--report needs a value"},
      {"--threads=-1", "at least 0"},
      {"--external-data=link", "auto or copy"},
      {"--set-dim N", "NAME=VALUE"},
      {"--set-dim N=1,N=2", "twice"},
      {"--verify --rtol=nan", "a number"},
      {"--rtol=0.1", "without --verify"},
      {"--verify --verify-timeout=0", "more than 0"},
      {"--verify --runtime absent.so", "libonnxruntime"},
      {"--inputs a.npz", "without --verify"},
      {"--exit-rule entropy", "--passes=default,early-exit"},
      {"--passes=early-exit --skip-passes=early-exit --exit-rule entropy", "does nothing"},
      {"--padding-density 1", "--passes=mark-padding,default"},
      {"--quiet --verbose", "not both"},
      {"--check --depfile d", "--depfile"},
      {"--report in.onnx", "another name"},
      {"--report new/../new/out.onnx", "another name"},
      {"--report r --depfile r", "another name"},
  };
  for (const auto& [flags, words] : cases) {
    CHECK_THAT(shell.fails(2, "onnxopt in.onnx new/out.onnx " + flags), ContainsSubstring(words));
  }
  CHECK_THAT(shell.fails(2, "onnxopt"), ContainsSubstring("--help"));
  CHECK_THAT(shell.fails(2, "onnxopt inspct in.onnx"), ContainsSubstring("'inspect'"));
  CHECK(shell.list() == "in.onnx");
}

TEST_CASE("A failed run leaves nothing new, and the older files whole", "[cli]") {
  const Shell shell;
  shell.modelWithData("in.onnx");
  shell.ok("echo old >r.json; echo '<html>' >bad.onnx");
  const std::string before = shell.list();
  CHECK_THAT(shell.fails(1, "onnxopt bad.onnx new/out.onnx --report r.json"),
             ContainsSubstring("bad.onnx"));
  CHECK_THAT(shell.fails(1, "onnxopt in.onnx new/out.onnx --report r.json/r.json"),
             ContainsSubstring("not a folder"));
  CHECK_THAT(shell.fails(1, "onnxopt in.onnx ."), ContainsSubstring("is a folder"));
  CHECK_THAT(shell.fails(1, "ulimit -f 8; onnxopt in.onnx new/out.onnx"),
             ContainsSubstring("too large"));
  CHECK(shell.list() == before);
  CHECK(shell.read("r.json") == "old\n");
}

TEST_CASE("A report that cannot be written leaves the older model", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  shell.write("out.onnx", "old");
  shell.fails(1, "prlimit --fsize=400 onnxopt in.onnx out.onnx -q --report r.json");
  shell.fails(1, "onnxopt in.onnx out.onnx -q --depfile d --report /dev/full");
  CHECK(shell.read("out.onnx") == "old");
  CHECK(shell.list() == "in.onnx out.onnx");
}

TEST_CASE("A failed verification writes its reports, and nothing else", "[cli]") {
  const Shell shell;
  shell.endlessModel("in.onnx");
  CHECK_THAT(shell.fails(3,
                         "onnxopt in.onnx out.onnx --verify --verify-timeout 0.2 --depfile d "
                         "--report r.json --report r.md"),
             ContainsSubstring("--verify-timeout"));
  CHECK(shell.list() == "in.onnx r.json r.md");
  CHECK(jsonAt(shell.read("r.json"), "/written") == "false");
  CHECK(jsonAt(shell.read("r.json"), "/verification/passed") == "false");
  CHECK_THAT(shell.read("r.md"), ContainsSubstring("Not verified"));
}

TEST_CASE("A name that Make would misread, or that promises another format, is named", "[cli]") {
  const Shell shell;
  shell.model("m[1].onnx", kSmall);
  CHECK_THAT(shell.fails(1, "onnxopt 'm[1].onnx' out.onnx --depfile d"), ContainsSubstring("Make"));
  for (const std::string name : {"o.ort", "o.JSON", "o.onnx.gz"}) {
    CHECK_THAT(shell.fails(0, "onnxopt m*.onnx " + name), ContainsSubstring("another format"));
  }
  CHECK(shell.fails(0, "onnxopt m*.onnx o.v2").empty());
}

TEST_CASE("Missing data is one warning, unless it is needed", "[cli]") {
  const Shell shell;
  shell.modelWithData("in.onnx");
  shell.ok("rm in.onnx.data");
  CHECK_THAT(shell.fails(1, "onnxopt in.onnx out.onnx --require-data"),
             ContainsSubstring("in.onnx.data"));
  CHECK_THAT(shell.fails(3, "onnxopt in.onnx out.onnx --verify"),
             ContainsSubstring("not verified"));
  CHECK(shell.list() == "in.onnx");
  CHECK(shell.ok(
            "onnxopt in.onnx out.onnx -q --report r.json 2>&1 | grep -c 'warning.*in.onnx.data'") ==
        "1\n");
  CHECK(jsonAt(shell.read("r.json"), "/missing_data") == R"(["in.onnx.data"])");
  CHECK(std::stoi(jsonAt(shell.read("r.json"), "/bytes_before")) > 65536);
}

TEST_CASE("A warning stays out of the report when the standard streams are closed", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  shell.ok("onnxopt in.onnx out.ort --quiet --report r.json <&- >&- 2>&-");
  CHECK(jsonAt(shell.read("r.json"), "/written") == "true");
}

TEST_CASE("The summary says where the weights are", "[cli]") {
  const Shell shell;
  shell.modelWithData("in.onnx");
  CHECK_THAT(shell.ok("onnxopt in.onnx out.onnx --external-data share"),
             ContainsSubstring("refers to the input's data file 'in.onnx.data'"));
  CHECK_THAT(shell.ok("onnxopt in.onnx new/out.onnx"), ContainsSubstring("new/out.onnx.data"));
}

TEST_CASE("the options --dry-run and --check write no model", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  CHECK_THAT(shell.ok("onnxopt in.onnx new/out.onnx --dry-run"), ContainsSubstring("would change"));
  shell.fails(4, "onnxopt in.onnx --check");
  shell.fails(4, "onnxopt in.onnx --check --passes=none --set-dim N=2");
  CHECK_THAT(shell.ok("onnxopt in.onnx --check --keep-nodes copy"),
             ContainsSubstring("would not change"));
  CHECK(shell.list() == "in.onnx");
}

TEST_CASE("the option --fold-limit takes sizes", "[cli]") {
  const Shell shell;
  shell.model(
      "in.onnx",
      R"(g () => (int64[1010] y) <int64 a = {0}, int64 b = {1010}, int64 c = {1}> { y = Range(a, b, c) })");
  const auto nodesWith = [&](const std::string& limit) {
    return jsonAt(
        shell.ok("onnxopt in.onnx -q --dry-run --report /dev/stdout --fold-limit " + limit),
        "/nodes_after");
  };
  CHECK(nodesWith("8kB") == "1");
  CHECK(nodesWith("8KiB") == "0");
  CHECK(nodesWith("0.5M") == "0");
}

TEST_CASE("the option --opset converts, and the result is verified against the original", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", "g (float[N,3] x) => (float[N,1] y) { y = ReduceMean<axes = [1]>(x) }");
  shell.ok("onnxopt in.onnx out.onnx --opset 18 --verify");
  CHECK(jsonAt(shell.ok("onnxopt inspect out.onnx --json"), "/opsets/ai.onnx") == "18");
  shell.ok("onnxopt out.onnx --opset 18 --check");
  shell.ok("onnxopt in.onnx out.onnx --opset 18 --keep-nodes y --verify");
  shell.write("custom.onnxtxt", R"(<ir_version: 8, opset_import: ["local": 1]>
    g (float x) => (float y) { y = local.Op(x) })");
  shell.ok("onnxopt custom.onnxtxt --opset 18 --check");
}

TEST_CASE("the option --target packs weights, and says when there were none", "[cli]") {
  const Shell shell;
  shell.ok(
      "onnxopt $REPO/testdata/models/bert.onnx out.onnx --target onnxruntime-cpu --report r.json");
  CHECK(std::stoi(jsonAt(shell.read("r.json"), "/bytes_packed_for_target")) > 0);
  shell.model("in.onnx", kSmall);
  CHECK_THAT(shell.fails(0, "onnxopt in.onnx out.onnx --target onnxruntime-cpu"),
             ContainsSubstring("did nothing"));
}

TEST_CASE("A run opens no socket, and writes no file but its outputs", "[cli][offline]") {
  const Shell shell;
  // Every network call is made to fail, so that not even a broken build reports its use.
  shell.ok(kTraced + R"(-o trace -e trace=%network,%file -e inject=%network:error=EPERM \
    env -u ORT_DISABLE_TELEMETRY HOME=$PWD TMPDIR=$PWD \
    onnxopt $REPO/testdata/models/bert.onnx new/out.onnx --verify --target onnxruntime-cpu)");
  CHECK_THAT(shell.read("trace"), ContainsSubstring("libonnxruntime") &&
                                      !ContainsSubstring("socket") && !ContainsSubstring("EPERM"));
  CHECK(shell.ok(R"(grep -E 'O_WRONLY|O_RDWR|O_CREAT|mkdir|mknod' trace |
    { grep -Ev '"(new|\.", .*O_TMPFILE|/proc/self/fd/|/dev/null)' || true; })") == "");
  CHECK(shell.list() == "new new/out.onnx new/out.onnx.data trace");
}

TEST_CASE("A --target whose runtime dies as it packs says so, and leaves nothing",
          "[cli][offline]") {
  const Shell shell;
  // ONNX Runtime writes the packed weights with writev. Sanitizers call write themselves.
  const std::string errors =
      shell.fails(1, kTraced + R"(-y -e trace=writev -e inject=writev:signal=KILL \
    onnxopt $REPO/testdata/models/bert.onnx out.onnx -q --target onnxruntime-cpu)");
  CHECK_THAT(errors,
             ContainsSubstring("deleted") && ContainsSubstring("ONNX Runtime crashed (Killed)"));
  CHECK(shell.list().empty());
}

TEST_CASE("the option --verify names the value and the rule at fault", "[cli][blame]") {
  const Shell shell;
  shell.model("in.onnx", R"(g (float[N] x) => (float[N] y) {
    a = Identity(x)  b = Tanh(a)  c = Sin(b)  d = Identity(c)  y = Exp(d) })");
  shell.write("rules.onnxtxt", R"(<ir_version: 10, opset_import: ["" : 17]> rules () => () {}
    <domain: "find", opset_import: ["" : 17]> fine (x) => (y) { y = Tanh(x) }
    <domain: "replace", opset_import: ["" : 17]> fine (x) => (y) {
      s = Sinh(x)  c = Cosh(x)  y = Div(s, c) }
    <domain: "find", opset_import: ["" : 17]> wrong (x) => (y) { y = Sin(x) }
    <domain: "replace", opset_import: ["" : 17]> wrong (x) => (y) { y = Cos(x) })");
  const std::string command = "onnxopt in.onnx out.onnx --rules rules.onnxtxt --verify";
  CHECK_THAT(shell.fails(3, command + " --report r.json"),
             ContainsSubstring("Cos node") && ContainsSubstring("--skip-passes=wrong avoids"));
  CHECK(jsonAt(shell.read("r.json"), "/verification/skip_passes") == R"(["wrong"])");
  shell.ok(command + " --skip-passes=wrong");
}

TEST_CASE("the option --verify holds reduced precision to a relative error", "[cli][blame]") {
  const Shell shell;
  const std::string command =
      "onnxopt $REPO/testdata/models/bert.onnx --dry-run --verify --precision fp16";
  CHECK_THAT(shell.ok(command + " --report r.json"),
             ContainsSubstring("Cosine") && ContainsSubstring("relative error of 0.02"));
  CHECK(std::stod(jsonAt(shell.read("r.json"), "/verification/outputs/0/relative_error")) > 0);
  shell.fails(3, command + " --rtol 0 --atol 0");
}

TEST_CASE("The summary points out weights that are also inputs", "[cli]") {
  const Shell shell;
  std::string zeros = "0";
  for (int i = 1; i < 300; ++i) zeros += ",0";
  shell.model("in.onnx",
              "g (float[300] w) => (float[300] y) <float[300] w = {" + zeros + "}> { y = Neg(w) }");
  CHECK_THAT(shell.ok("onnxopt in.onnx out.onnx"), ContainsSubstring("--freeze-initializers"));
  CHECK_THAT(shell.ok("onnxopt in.onnx out.onnx --freeze-initializers"),
             !ContainsSubstring("--freeze-initializers"));
}

TEST_CASE("Colour needs a terminal, and yields to NO_COLOR", "[cli]") {
  const Shell shell;
  const std::string onTerminal = "python3 -c 'import pty; pty.spawn([\"onnxopt\", \"--help\"])'";
  CHECK_THAT(shell.ok("TERM=xterm NO_COLOR= " + onTerminal), ContainsSubstring("\x1b[1mUsage"));
  CHECK_THAT(shell.ok("TERM=xterm NO_COLOR=1 " + onTerminal),
             ContainsSubstring("Usage") && !ContainsSubstring("\x1b"));
}

TEST_CASE("A progress bar shows only on a terminal, and leaves no trace", "[cli][batch]") {
  const Shell shell;
  shell.endlessModel("in/a.onnx");
  shell.model("in/b.onnx", kSmall);
  // The bar waits until the work has taken a while, so the first job is ended only then.
  shell.write("slow.sh", R"(
    onnxopt batch in out -j 1 --verify --force "$@" &
    until job=$(cat /proc/$!/task/$!/children); [[ $job ]]; do sleep 0.01; done
    sleep 0.4; kill -KILL $job; wait $!)");
  const std::string onTerminal =
      "TERM=xterm python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' bash slow.sh";
  const std::string shown = shell.ok(onTerminal);
  CHECK_THAT(shown, ContainsSubstring("\r[" + std::string(15, '#') + std::string(15, ' ') +
                                      "] 1 of 2 models"));
  CHECK(shown.find("2 of 2 models\x1b[K\r\x1b[K") < shown.find("Status"));
  CHECK_THAT(shell.ok(onTerminal + " --quiet"),
             ContainsSubstring("signal 9") && !ContainsSubstring("of 2 models"));
  CHECK_THAT(shell.fails(1, "TERM=xterm bash slow.sh"),
             ContainsSubstring("signal 9") && !ContainsSubstring("of 2 models"));
}

TEST_CASE("A padding flag that meets no marker is not ignored silently", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  CHECK_THAT(shell.fails(0, "onnxopt in.onnx out.onnx --pad-id 0"),
             ContainsSubstring("mark-padding"));
}

TEST_CASE("Losing standard output loses no model", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  shell.ok("exec 3> >(true); wait $!; onnxopt in.onnx a.onnx --report r.json >&3");
  CHECK_THAT(shell.fails(1, "onnxopt in.onnx b.onnx >/dev/full"),
             ContainsSubstring("standard output"));
  CHECK(shell.list() == "a.onnx b.onnx in.onnx r.json");
}

TEST_CASE("A configuration file gives options, and the command line overrides it", "[cli]") {
  const Shell shell;
  shell.model(
      "in.onnx",
      "g (float[N,M] x, float[2] k) => (float[N,M] y, float[2] z) { y = Neg(x) z = Neg(k) }");
  shell.write("etc/c.toml",
              "\xEF\xBB\xBF# From Windows\r\npasses = [\"none\"]\r\nverify = true\r\njobs = 2\r\n"
              "report = 'r.json'\r\nset_input = { k = [1, 2.5] }\r\n[set-dim]\r\nN = 3\r\n");
  shell.ok("onnxopt in.onnx out.onnx --config etc/c.toml");
  CHECK(jsonAt(shell.read("etc/r.json"), "/nodes_after") == "2");
  CHECK(jsonAt(shell.read("etc/r.json"), "/verification/passed") == "true");
  CHECK(jsonAt(shell.ok("onnxopt inspect out.onnx --json"), "/inputs") ==
        R"([{"has_default":false,"name":"x","type":"float[3, M]"}])");
  shell.ok("onnxopt in.onnx out.onnx --config etc/c.toml --passes=default --verify=false");
  CHECK(jsonAt(shell.read("etc/r.json"), "/nodes_after") == "1");
  CHECK(jsonAt(shell.read("etc/r.json"), "/verification") == "null");
}

TEST_CASE("A list in a configuration file may be written as on the command line", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  shell.write("c.toml", "keep-outputs = 'a,y'");
  shell.ok("onnxopt in.onnx out.onnx --config c.toml");
  CHECK(jsonAt(shell.ok("onnxopt inspect out.onnx --json"), "/outputs/1/name") == "y");
}

TEST_CASE("The command line can switch off what other keys of the file depend on", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kSmall);
  shell.write("c.toml", "verify = true\nrtol = 0.1\ninputs = 'absent.npz'");
  shell.ok("onnxopt in.onnx out.onnx --config c.toml --verify=false");
  shell.fails(2, "onnxopt in.onnx out.onnx --config c.toml --verify=false --atol 1");
  shell.write("c.toml", "rtol = 0.1");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx out.onnx --config c.toml"),
             ContainsSubstring("without --verify"));
}

TEST_CASE("A bad configuration file is named with its line", "[cli]") {
  const Shell shell;
  const std::pair<std::string, std::string> cases[] = {
      {"\nverfy = true", "c.toml:2: there is no option 'verfy'; did you mean 'verify'?"},
      {"verify = 'no'", "c.toml:1: verify takes true or false"},
      {"threads = [1, 2]", "c.toml:1: threads takes N"},
      {"\nthreads = -1", "c.toml:2: --threads '-1': expected at least 0"},
      {"config = 'c.toml'", "command line only"},
      {"fold-limit = 1\nfold_limit = 2", "set twice"},
      {"\n\npasses = [", "c.toml:3:"},
  };
  for (const auto& [text, words] : cases) {
    shell.write("c.toml", text);
    CHECK_THAT(shell.fails(2, "onnxopt a.onnx b.onnx --config c.toml"), ContainsSubstring(words));
  }
  CHECK_THAT(shell.fails(1, "onnxopt a.onnx b.onnx --config none.toml"),
             ContainsSubstring("none.toml"));
}

TEST_CASE("Of many outputs, verify shows the first and the worst", "[cli]") {
  const Shell shell;
  const auto write = [&](const std::string& path, const std::string& factor) {
    shell.model(path, "g (float[4] x) => (a, b, c, d, e, f, h, i, j, worst) <float k = {" + factor +
                          R"(}> {
      a = Neg(x)  b = Neg(x)  c = Neg(x)  d = Neg(x)  e = Neg(x)  f = Neg(x)  h = Neg(x)
      i = Neg(x)  j = Neg(x)  worst = Mul(x, k)
    })");
  };
  write("a.onnx", "2");
  write("b.onnx", "2.0001");
  const std::string text = shell.ok("onnxopt verify a.onnx b.onnx");
  CHECK_THAT(text, ContainsSubstring("worst") && ContainsSubstring("not shown: 2"));
  CHECK(jsonAt(shell.ok("onnxopt verify a.onnx b.onnx --json"), "/outputs/8/name") == "j");
}

TEST_CASE("verify tells equal models from different ones", "[cli]") {
  const Shell shell;
  shell.modelWithData("a.onnx", 2);
  shell.modelWithData("b.onnx", 3);
  CHECK(jsonAt(shell.ok("onnxopt verify a.onnx a.onnx --json"), "/outputs/0/largest_error") ==
        "0.0");
  CHECK_THAT(shell.fails(3, "onnxopt verify a.onnx b.onnx"),
             ContainsSubstring("b.onnx: not verified"));
  shell.ok("onnxopt verify a.onnx b.onnx --rtol 0.6");
  CHECK(jsonAt(shell.run("onnxopt verify a.onnx b.onnx --json").out, "/first_difference/value") ==
        "y");
}

}  // namespace
}  // namespace onnxopt::testing
