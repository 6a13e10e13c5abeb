#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Two models with one weight in common. Each weight takes 64 KiB.
struct Decoders : Shell {
  Decoders() {
    decoder("in/a.onnx", 2, 3);
    decoder("in/b.onnx", 4, 2);
  }

  /// The second weight lies in a subgraph.
  void decoder(const std::string& path, int first, int second) const {
    model("source.onnx", R"(
      g (float[16384] x, bool c, float[16384] v, float[16384] w) => (float[16384] y) {
        m = Mul(x, v)
        y = If(c) <then_branch = t () => (float[16384] p) { p = Max(m, w) },
                   else_branch = e () => (float[16384] q) { q = Neg(m) }> })");
    ok(fmt::format("onnxopt source.onnx {} --passes=none --set-input v={} --set-input w={}", path,
                   first, second));
  }

  void share(const std::string& flags = "") const {
    ok("onnxopt batch in out --passes=none --share-weights --report r.json " + flags);
  }

  int weightsIn(const std::string& folder) const {
    return std::stoi(ok("find " + folder + " -name '*.data*' -exec cat {} + | wc -c")) / 65536;
  }

  void verify(const std::string& folder) const {
    ok("for m in a b; do onnxopt verify in/$m.onnx " + folder + "/$m.onnx; done");
  }
};

TEST_CASE_METHOD(Decoders, "Models of a folder share equal weights", "[cli][batch]") {
  share();
  CHECK(weightsIn("out") == 3);
  CHECK(ok("ls -A out/.onnxopt") == "a.onnx.json\nb.onnx.json\n");
  CHECK(jsonAt(read("r.json"), "/models/0/report/output") == "out/a.onnx");
  CHECK_THAT(ok("ls out"), ContainsSubstring(jsonAt(read("r.json"), "/models/0/data_files/1")));
  ok("cp -r out moved");
  verify("moved");
  share();
  CHECK(jsonAt(read("r.json"), "/models/1/status") == "up-to-date");

  SECTION("and one that changes spoils no other and leaves nothing behind") {
    decoder("in/b.onnx", 3, 2);
    share();
    CHECK(jsonAt(read("r.json"), "/models/0/status") == "up-to-date");
    CHECK(weightsIn("out") == 2);
    ok("onnxopt batch in fresh --passes=none --share-weights; diff -r -x .onnxopt out fresh");
  }
  SECTION("and one that fails keeps its weights") {
    ok("mv in/b.onnx aside; echo '<html>' >in/b.onnx");
    decoder("in/a.onnx", 5, 6);
    fails(1, "onnxopt batch in out --passes=none --share-weights");
    ok("mv aside in/b.onnx");
    CHECK(weightsIn("out") == 4);
  }
  SECTION("and damage is repaired") {
    ok("for f in out/*.data; do printf xxxx | dd of=$f conv=notrunc; done");
    share();
  }
  SECTION("and stop when asked") {
    ok("onnxopt batch in out --external-data external");
    CHECK(ok("ls out") == "a.onnx\na.onnx.data\nb.onnx\nb.onnx.data\n");
    share();
    CHECK(weightsIn("out") == 3);
  }
  SECTION("and a single run over one of them spares the other") {
    ok("onnxopt in/a.onnx out/a.onnx --external-data external");
  }
  verify("out");
}

TEST_CASE_METHOD(Decoders, "The shared weights of a deleted model go", "[cli][batch]") {
  share();
  ok("rm in/b.onnx out/b.onnx");
  share();
  CHECK(weightsIn("out") == 2);
  ok("onnxopt verify in/a.onnx out/a.onnx");
}

TEST_CASE_METHOD(Decoders, "Sharing goes by folder, and so do its shards", "[cli][batch]") {
  ok("mkdir in/sub; cp in/*.onnx in/sub");
  share("--shard 2/2");
  CHECK(ok("ls out") == "sub\n");
  share("--shard 1/2");
  CHECK(weightsIn("out") == 6);
  verify("out/sub");
}

TEST_CASE_METHOD(Decoders, "A model without its weights stays out of sharing", "[cli][batch]") {
  modelWithData("in/c.onnx");
  ok("mv in/c.onnx.data aside");
  share();
  ok("cp aside in/c.onnx.data; cp aside out/c.onnx.data; onnxopt verify in/c.onnx out/c.onnx");
  fails(2, "onnxopt batch in out --share-weights --target onnxruntime-cpu");
}

TEST_CASE_METHOD(Decoders, "A kill at any step of sharing leaves one whole set", "[cli][faults]") {
  share();
  ok("mv out old");
  decoder("in/a.onnx", 5, 6);
  decoder("in/b.onnx", 7, 5);
  share();
  ok("mv out new");
  const int lacksNamelessFiles = GENERATE(0, 1);
  const std::string script = R"sh(
    batch="onnxopt batch in out --passes=none --share-weights -j 1"
    shim=$(dirname "$(command -v onnxopt)")/libonnxopt_fault_shim.so
    # The first run is killed while it waits for the folder, with both models staged.
    cp -r old out
    exec 9<out; flock 9
    $batch 9<&- &
    until [[ -e out/.onnxopt/b.onnx.staged.json ]]; do sleep 0.01; done
    kill -KILL $!; wait $! || exec 9<&-
    mv out staged
    for ((step = 1; ; ++step)); do
      cp -r staged out
      LD_PRELOAD=$shim ASAN_OPTIONS=verify_asan_link_order=0 FAULT_KIND=kill-first \
        FAULT_STEP=$step $batch >/dev/null 2>log || true
      flock out true
      if cmp -s out/a.onnx old/a.onnx; then set=old; else set=new; fi
      for file in $(ls $set); do cmp out/$file $set/$file; done
      $batch >/dev/null
      diff -r -x .onnxopt out new
      [[ $(ls -A out/.onnxopt) == $(ls -A new/.onnxopt) ]]
      rm -r out
      grep -q 'fault in' log || break
      echo "$set after a $(grep -m 1 'fault in' log)"
    done)sh";
  CHECK_THAT(ok(fmt::format("export FAULT_NO_TMPFILE={}{}", lacksNamelessFiles, script)),
             ContainsSubstring("old after a fault in fsync") &&
                 ContainsSubstring("new after a fault in rename"));
}

}  // namespace
}  // namespace onnxopt::testing
