#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// "name: type" for each input or output of out.onnx.
std::string ports(const Shell& shell, const std::string& side) {
  const std::string list = jsonAt(shell.ok("onnxopt inspect out.onnx --json"), "/" + side);
  std::string text;
  for (size_t i = 0, at = 0; (at = list.find('{', at + 1)) != std::string::npos; ++i) {
    const std::string item = "/" + std::to_string(i);
    text +=
        (i > 0 ? "; " : "") + jsonAt(list, item + "/name") + ": " + jsonAt(list, item + "/type");
  }
  return text;
}

std::string operators(const Shell& shell) {
  return jsonAt(shell.ok("onnxopt inspect out.onnx --json"), "/operators");
}

std::string npy(const std::string& type, const std::string& shape, const std::string& bytes) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(header.size()) + '\0' + header +
         bytes;
}

const std::string kTwoLayers = R"(
g (float[N,2] x, float[2] late, bool c) => (float[N,2] first, float[N,2] last) <float[2] late = {1, 2}> {
  ["negate"] hidden = Neg(x)
  first = Exp(hidden)
  deep = Add(hidden, late)
  last = If(c) <then_branch = a () => (float[N,2] p) { inner = Identity(deep) p = Sin(inner) },
                else_branch = b () => (float[N,2] q) { q = Cos(deep) }>
})";

TEST_CASE("a kept value gets its rank even if no pass runs", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", R"(g (float[2,3] x) => (float[2,3] y) { a = local.twice(x)  y = Neg(a) }
    <domain: "local", opset_import: ["": 17]> twice (p) => (q) { q = Add(p, p) })");
  shell.ok("onnxopt in.onnx out.onnx --keep-outputs a --passes=none");
  CHECK(jsonAt(shell.ok("onnxopt inspect out.onnx --json"), "/outputs/0/type") == "float[2, 3]");
}

TEST_CASE("the option --keep-outputs cuts a model at any value", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kTwoLayers);
  shell.ok("onnxopt in.onnx out.onnx --keep-outputs hidden,first,hidden --passes=none --verify");
  CHECK(ports(shell, "outputs") == "hidden: float[N, 2]; first: float[N, 2]");
  CHECK(ports(shell, "inputs") == "x: float[N, 2]; c: bool[]");
  CHECK(operators(shell) == R"({"Exp":1,"Neg":1})");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --keep-outputs hiden"),
             ContainsSubstring("'hidden'"));
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --keep-outputs inner"),
             ContainsSubstring("only inside the If"));
}

TEST_CASE("A list flag can name a value that has a comma", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", R"(g (float[2] x) => (float[2] y) { "a,b" = Neg(x) y = Exp("a,b") })");
  shell.ok(R"(onnxopt in.onnx out.onnx --keep-outputs 'a\,b,y')");
  CHECK(ports(shell, "outputs") == "a,b: float[2]; y: float[2]");
}

TEST_CASE("the option --keep-nodes protects nodes, also in subgraphs and dead ones", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kTwoLayers);
  shell.ok("onnxopt in.onnx out.onnx --keep-nodes inner --verify");
  CHECK_THAT(operators(shell), ContainsSubstring("Identity"));
  shell.ok("onnxopt in.onnx out.onnx --keep-nodes negate --keep-outputs late");
  CHECK(operators(shell) == R"({"Neg":1})");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --keep-nodes negat"),
             ContainsSubstring("'negate'"));
}

TEST_CASE("the options --set-input and --freeze-initializers turn inputs into constants", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kTwoLayers);
  shell.ok("onnxopt in.onnx out.onnx --set-input c=False --freeze-initializers --verify");
  CHECK(ports(shell, "inputs") == "x: float[N, 2]");
  CHECK(operators(shell) == R"({"Add":1,"Cos":1,"Exp":1,"Neg":1})");
  shell.ok("onnxopt in.onnx out.onnx --set-input late=7 --freeze-initializers");
  CHECK(jsonAt(shell.ok("onnxopt inspect out.onnx --tensor late --json"), "/statistics/min") ==
        "7.0");
}

TEST_CASE("the option --set-input gives each form of value its type and shape", "[cli]") {
  const Shell shell;
  shell.write("v.npy", npy("|u1", "(1, 2)", "\x03\xC8"));
  const auto command = [&](const std::string& type, const std::string& value) {
    shell.model("in.onnx", "g (" + type + " v) => (" + type + " y) { y = Identity(v) }");
    return "onnxopt in.onnx out.onnx --passes=none --set-input 'v=" + value + "'";
  };
  const auto constantFor = [&](const std::string& type, const std::string& value) {
    const std::string json =
        shell.ok(command(type, value) + " -q; onnxopt inspect out.onnx --tensor v --json");
    return jsonAt(json, "/type") + " " + jsonAt(json, "/statistics/min") + " " +
           jsonAt(json, "/statistics/max");
  };
  CHECK(constantFor("float", "-1e-0") == "float[] -1.0 -1.0");
  CHECK(constantFor("float16[2,3]", "0.5") == "float16[2, 3] 0.5 0.5");
  CHECK(constantFor("int8[N,2]", "-128, 2, 3, +127") == "int8[2, 2] -128.0 127.0");
  CHECK(constantFor("int64[N,M]", "@v.npy") == "int64[1, 2] 3.0 200.0");
  CHECK(ports(shell, "outputs") == "y: int64[1, 2]");

  const std::string refused[][3] = {
      {"int8", "128", "cannot hold 128"},         {"uint32", "-1", "cannot hold -1"},
      {"float16", "1e6", "cannot hold"},          {"int64", "1.5", "'1.5' is no such value"},
      {"bool", "yes", "'yes' is no such value"},  {"float[3]", "1,2", "2 values do not fill"},
      {"float[N]", "1", "shape is open"},         {"float[N,M]", "1,2", "shape is open"},
      {"int8[1,2]", "@v.npy", "cannot hold 200"}, {"uint8[2]", "@v.npy", "not of rank 2"},
  };
  for (const auto& [type, value, words] : refused) {
    CHECK_THAT(shell.fails(2, command(type, value)), ContainsSubstring(words));
  }
}

TEST_CASE("Fixing a named dimension fixes it wherever it appears", "[cli]") {
  const Shell shell;
  shell.model("in.onnx",
              "g (float[batch,seq] a, float[batch,1] b) => (float[batch,seq] y) { y = Add(a, b) }");
  shell.ok("onnxopt in.onnx out.onnx --passes=none --input-shape 'a=4x?' --verify");
  CHECK(ports(shell, "inputs") == "a: float[4, seq]; b: float[4, 1]");
  CHECK(ports(shell, "outputs") == "y: float[4, seq]");
  shell.ok("onnxopt in.onnx out.onnx --set-dim batch=2,seq=3 --set-input b=1.5 --verify");
  CHECK(ports(shell, "inputs") == "a: float[2, 3]");

  const std::pair<std::string, std::string> refused[] = {
      {"--set-dim btach=1", "'batch'"},
      {"--input-shape c=1", "no input 'c'"},
      {"--input-shape a=1", "not of rank 1"},
      {"--input-shape b=1x2", "already fixed at 1"},
  };
  for (const auto& [flags, words] : refused) {
    CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx " + flags), ContainsSubstring(words));
  }
}

TEST_CASE("the option --input-shape wins over the names of dimensions", "[cli]") {
  const Shell shell;
  const auto inputsAfter = [&](const std::string& flags) {
    shell.ok("onnxopt in.onnx out.onnx " + flags);
    return ports(shell, "inputs");
  };
  shell.model("in.onnx",
              R"(g (float[N,2] a, float[N,2] b, float[N] c) => (float[N,2] y) { y = Add(a, b) })");
  CHECK(inputsAfter("--input-shape a=1x2 --input-shape b=4x2") ==
        "a: float[1, 2]; b: float[4, 2]; c: float[N]");
  CHECK(inputsAfter("--set-dim N=1 --input-shape b=4x2") ==
        "a: float[1, 2]; b: float[4, 2]; c: float[1]");
  CHECK(inputsAfter("--input-shape a=1x2 --input-shape 'b=?x2'") ==
        "a: float[1, 2]; b: float[N, 2]; c: float[1]");

  shell.model("in.onnx",
              "g (float[None,None] x, float[None] s) => (float[?,?] y) { y = Mul(x, s) }");
  CHECK(inputsAfter("--input-shape x=8x12") == "x: float[8, 12]; s: float[None]");
  CHECK(inputsAfter("--input-shape s=1") == "x: float[None, None]; s: float[1]");
}

TEST_CASE("An output's dimension is fixed only where its size follows from the inputs", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", R"(g (float[N] x, bool[N] keep) => (float[N] kept, float[N] custom) {
    kept = Compress(x, keep)
    custom = local.Op(x)
  })");
  for (const std::string passes : {"none", "default"}) {
    shell.ok("onnxopt in.onnx out.onnx --set-dim N=4 --passes=" + passes);
    CHECK(ports(shell, "outputs") == "kept: float[N]; custom: float[N]");
  }
}

TEST_CASE("the option --set-dim settles the dimensions that are formulas", "[cli]") {
  const Shell shell;
  const auto sizeOf = [&](const std::string& formula, const std::string& flags) {
    shell.model("in.onnx",
                "g (float[seq] x, float[\"" + formula + "\"] m) => (float[seq] y) { y = Neg(x) }");
    shell.ok("onnxopt in.onnx out.onnx " + flags);
    return jsonAt(shell.ok("onnxopt inspect out.onnx --json"), "/inputs/1/type");
  };
  CHECK(sizeOf("past + seq", "--set-dim past=7,seq=1") == "float[8]");
  CHECK(sizeOf("past + seq", "--set-dim seq=1") == "float[past + seq]");
  CHECK(sizeOf("past + seq", "--set-dim past=7,seq=1 --input-shape m=9") == "float[9]");
  CHECK(sizeOf("2*seq - 1", "--input-shape x=4") == "float[7]");
  CHECK(sizeOf("Max(1, (seq - 1)//2) + 1", "--set-dim seq=8") == "float[4]");
  CHECK(sizeOf("seq/2", "--set-dim seq=3") == "float[seq/2]");
  CHECK(sizeOf("seq length", "--set-dim seq=3") == "float[seq length]");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --set-dim length=1"),
             ContainsSubstring("did you mean 'seq length'"));

  shell.model("in.onnx", R"(g (float[sequence_length] x, float[past_sequence_length] p,
    float["past_sequence_length + 1"] m) => (float[sequence_length] y) { y = Neg(x) })");
  shell.ok("onnxopt in.onnx out.onnx --set-dim past_sequence_length=7,sequence_length=4");
  CHECK(ports(shell, "inputs") == "x: float[4]; p: float[7]; m: float[11]");
}

TEST_CASE("the option --input-shape takes the spellings of other tools", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", R"(g (float[N,M] "x:0", float[1] w) => (float[N,M] y) <float[1] w = {2}> {
    y = Mul("x:0", w) })");
  shell.write("c.toml", "input-shape = [2, 3]");
  for (const std::string flags : {"--input-shape x:0:2,3", "--input-shape 'x:0:[2, 3]'",
                                  "--input-shape 2,3", "--input-shape 2x3", "--config c.toml"}) {
    shell.ok("onnxopt in.onnx out.onnx " + flags);
    CHECK(ports(shell, "outputs") == "y: float[2, 3]");
  }
  shell.model("in.onnx", kTwoLayers);
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --input-shape 2,2"),
             ContainsSubstring("2 inputs"));
}

TEST_CASE("the option --cut-inputs makes inner values inputs", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kTwoLayers);
  shell.ok("onnxopt in.onnx out.onnx --cut-inputs hidden --passes=none --verify");
  CHECK(ports(shell, "inputs") == "late: float[2]; c: bool[]; hidden: float[N, 2]");
  shell.ok(
      "onnxopt in.onnx out.onnx --cut-inputs hidden --keep-outputs first --input-shape hidden=5x2");
  CHECK(ports(shell, "inputs") == "hidden: float[5, 2]");
  CHECK(operators(shell) == R"({"Exp":1})");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --cut-inputs hiden"),
             ContainsSubstring("'hidden'"));
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --cut-inputs inner"),
             ContainsSubstring("only inside the If"));

  shell.model("in.onnx", R"(g (float[N] x, bool[N] keep) => (float[?] y, float[?] z) {
    a = Compress(x, keep)  b = Neg(a)  c = Concat<axis = 0>(x, x)  d = local.Op(x)
    y = Add(a, b)  z = Mul(c, d)
  })");
  shell.ok("onnxopt in.onnx out.onnx --cut-inputs a,b,c");
  CHECK(ports(shell, "inputs") == "x: float[N]; a: float[a_0]; b: float[a_0]; c: float[2*N]");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --cut-inputs d"),
             ContainsSubstring("cannot be inferred"));
}

TEST_CASE("the option --rename changes inputs and outputs last", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", kTwoLayers);
  shell.ok(
      "onnxopt in.onnx out.onnx --rename x=deep,first=last,last=first --input-shape x=1x2 "
      "--set-input c=true --verify");
  CHECK(ports(shell, "inputs") == "deep: float[1, 2]; late: float[2]");
  CHECK(ports(shell, "outputs") == "last: float[1, 2]; first: float[1, 2]");
  shell.ok(
      "onnxopt out.onnx back.onnx --rename deep=x,first=last,last=first; "
      "onnxopt in.onnx plain.onnx --input-shape x=1x2 --set-input c=true; "
      "onnxopt verify plain.onnx back.onnx");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --rename x=last"),
             ContainsSubstring("both be called 'last'"));
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --rename frist=y"),
             ContainsSubstring("'first'"));
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --rename x="), ContainsSubstring("empty"));
}

TEST_CASE("the options --input-type and --output-type convert at the edge", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", R"(g (int64[N] ids, int64[N] n) => (float[N] y, int64[N] m)
    <float[4] table = {1, 2, 3, 4}> { y = Gather(table, ids)  m = Neg(n) })");
  shell.model("want.onnx", R"(g (int32[N] ids, int32[N] n) => (float16[N] y, int64[N] m)
    <float16[4] table = {15360, 16384, 16896, 17408}> {
    y = Gather(table, ids)  wide = Cast<to = 7>(n)  m = Neg(wide) })");
  shell.ok("onnxopt in.onnx out.onnx --input-type ids=int32,n=int32 --output-type y=fp16 --verify");
  CHECK(ports(shell, "inputs") == "ids: int32[N]; n: int32[N]");
  CHECK(operators(shell) == R"({"Cast":2,"Gather":1,"Neg":1})");
  shell.ok("onnxopt verify want.onnx out.onnx");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --input-type ids=int33"),
             ContainsSubstring("int32"));
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --output-type ids=int32"),
             ContainsSubstring("no output 'ids'"));

  shell.model("in.onnx", R"(g (float[N] x) => (float[N] y) {
    a = Cast<to = 10>(x)  b = Neg(a)  y = Cast<to = 1>(b) })");
  shell.ok("onnxopt in.onnx out.onnx --input-type x=float16 --output-type y=float16");
  CHECK(operators(shell) == R"({"Neg":1})");
  CHECK(ports(shell, "outputs") == "y: float16[N]");
}

TEST_CASE("Kept nodes are converted to a new opset, and stay", "[cli]") {
  const Shell shell;
  shell.write("in.onnxtxt", R"(<ir_version: 8, opset_import: ["": 9]>
    g (float[1,1,2,2] x) => (float[1,1,2,2] y) {
      scales = Constant<value = float[4] {1, 1, 2, 2}>()
      large = Upsample(x, scales)
      sum = ReduceSum<axes = [2]>(x)
      y = Neg(x)
    })");
  shell.ok("onnxopt in.onnxtxt out.onnx --opset 18 --keep-nodes scales,large,sum --keep-outputs x");
  CHECK(operators(shell) == R"({"ReduceSum":1,"Resize":1})");
  shell.ok("onnxopt verify out.onnx out.onnx");
}

TEST_CASE("A shape must still fit the input's default", "[cli]") {
  const Shell shell;
  shell.model("in.onnx", "g (float[N] x) => (float[N] y) <float[2] x = {1, 2}> { y = Neg(x) }");
  CHECK_THAT(shell.fails(2, "onnxopt in.onnx o.onnx --set-dim N=3"), ContainsSubstring("default"));
  shell.ok("onnxopt in.onnx o.onnx --set-dim N=2");
}

}  // namespace
}  // namespace onnxopt::testing
