#include "ir/opset/convert.h"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>

#include <catch2/generators/catch_generators.hpp>

#include "ir/io/text/text.h"
#include "ir/opset/revisions.h"
#include "passes/verify/verify.h"
#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

/// `body` computes y from x.
std::unique_ptr<Model> modelAt(int opset, const std::string& body) {
  return parseModelText(R"(<ir_version: 8, opset_import: ["local" : 1, "" : )" +
                        std::to_string(opset) +
                        "]> g (float[2, 3, 4, 5] x) => (float[?, ?, ?, ?] y) " + body);
}

void checkConversion(int from, int to, const std::string& body) {
  INFO(from << " to " << to << ": " << body);
  const auto original = modelAt(from, body);
  const auto converted = convertOpset(*original, to);
  INFO(toText(*converted));
  CHECK(converted->opset() == to);
  checkInvariants(*converted);
  CHECK_NOTHROW(onnx::checker::check_model(protoFromBytes(serializeModel(*converted))));
  const Verdict verdict = compareModels(*original, *converted, {}, {});
  INFO(verdict.failure);
  CHECK(verdict.passed);
}

TEST_CASE("raising the opset keeps the answers", "[io][opset]") {
  const auto [from, body] = GENERATE(table<int, std::string>({
      {11, "{ a = Softmax <axis = 3> (x)  y = Hardmax <axis = -1> (a) }"},
      {9, "{ a = Unsqueeze <axes = [0, 2]> (x)  y = Squeeze <axes = [0, 2]> (a) }"},
      {9, "{ a, b = Split <axis = 3, split = [2, 3]> (x)  c, y = Split <axis = 2> (b) }"},
      {9,
       "{ a = ReduceSum <axes = [1]> (x)  b = ReduceMean <axes = [3]> (a)  c = ReduceMax(x)"
       "  y = Add(b, c) }"},
      {9, "{ a = Slice <starts = [1], ends = [4], axes = [3]> (x)  y, i = TopK <k = 2> (a) }"},
      {7, "{ y = Upsample <scales = [1.0, 1.0, 1.5, 2.5]> (x) }"},
      {9, R"(<float[4] s = {1, 1, 2, 3}> { y = Upsample <mode = "linear"> (x, s) })"},
      {10, R"(<float[4] s = {1, 1, 0.75, 1.7}> { y = Resize <mode = "linear"> (x, s) })"},
      {10, "{ y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5> (x) }"},
      {10, R"({ y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], mode = "edge", value = 0.0> (x) })"},
      {10,
       "<double[2, 3, 4, 5] d> { d = Cast <to = 11> (x)"
       "  p = Pad <pads = [0, 0, 0, 1, 0, 0, 0, 0], value = 2.0> (d)  y = Cast <to = 1> (p) }"},
      {10, "<float[] a> { a = Clip <max = 0.5> (x)  y = Clip <min = -0.25> (a) }"},
      {9, "{ y, mask = Dropout <ratio = 0.3> (x) }"},
      {9,
       "<int64[1, 1, 1, 1] i = {2}, float[1, 1, 1, 1] u = {7}> { y = Scatter <axis = 3> (x, i, u) "
       "}"},
      {11,
       R"(<bool c = {1}> { y = If <then_branch = t () => (float[] a) { a = Softmax <axis = 3> (x) },
                 else_branch = e () => (float[] b) { b = ReduceSum <axes = [0]> (x) }> (c) })"},
  }));
  checkConversion(from, GENERATE(13, 21), body);
}

TEST_CASE("other steps up and down keep the answers", "[io][opset]") {
  const auto [from, to, body] = GENERATE(table<int, int, std::string>({
      {7, 10, "{ y = Upsample <scales = [1.0, 1.0, 1.5, 2.5]> (x) }"},
      {10, 11, "<float[4] s = {1, 1, 2, 2}> { y = Resize(x, s) }"},
      {10, 17, "{ a = Neg(x)  y = Clip <min = -0.25> (a) }"},
      {17, 20,
       "<int64 s = {0}, int64[1] z = {0}, int64[1] o = {1}, int64[1] l = {3}>"
       "{ r = Slice(x, z, o, l)  y = DFT(r) }"},
      {16, 20, R"(<int64[1] z = {0}, int64[1] t = {2}, int64[1] l = {3}>
                  { g = Slice(x, z, t, l)  y = GridSample <mode = "bicubic"> (x, g) })"},
      {21, 17,
       "<int64[1] one = {1}, int64[1] two = {2}> { a = ReduceMean <noop_with_empty_axes = 0>"
       " (x, one)  b = ReduceMean(x, two)  c = Add(a, b)  y = Softmax <axis = 1> (c) }"},
  }));
  checkConversion(from, to, body);
}

TEST_CASE("what cannot be converted faithfully is refused by name", "[io][opset]") {
  const auto [from, to, body, cause] = GENERATE(table<int, int, std::string, std::string>({
      {17, 99, "{ y = Neg(x) }", "opset 99"},
      {99, 17, "{ y = Neg(x) }", "from opset 99"},
      {6, 17, "{ y = Neg(x) }", "from opset 6"},
      {17, 10, "{ y = Neg(x) }", "below opset 11"},
      {20, 17, "{ [act] y = Gelu(x) }", "Gelu node 'act' from opset 20 to 17"},
      {13, 17, "{ y = LayerNormalization(x, x) }", "standard one"},
      {18, 21, "{ y = GroupNormalization <num_groups = 1> (x, x, x) }", "changed in opset 21"},
      {10, 13, "{ a = local.Op(x)  y = Clip <min = 0.0> (a) }", "type of its input"},
      {19, 18, R"({ y = Pad <mode = "wrap"> (x, x) })", "new in opset 19"},
      {19, 18, "{ y = AveragePool <kernel_shape = [2], dilations = [2]> (x) }", "'dilations'"},
      {18, 17, "{ s = Cast <to = 7> (x)  a = ReduceMax(x)  [bad] y = ReduceMean(a, s) }",
       "node 'bad'"},
      {21, 18, "{ h = Cast <to = 10> (x)  q = Cast <to = 3> (x)  y = DequantizeLinear(q, h) }",
       "does not take tensor(float16)"},
      {14, 13, "{ q = Cast <to = 3> (x)  r = Add(q, q)  y = Cast <to = 1> (r) }", "Add node"},
  }));
  const auto model = modelAt(from, body);
  CHECK_THROWS_WITH(convertOpset(*model, to), ContainsSubstring(cause));
}

TEST_CASE("each attribute that an opset removes or gives another default has a revision",
          "[io][opset]") {
  for (const onnx::OpSchema& newer : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    const int version = newer.SinceVersion();
    const onnx::OpSchema* older = onnx::OpSchemaRegistry::Schema(newer.Name(), version - 1, "");
    // Scan is refused there.
    if (!newer.domain().empty() || older == nullptr || version <= 7 ||
        (newer.Name() == "Scan" && version == 9))
      continue;
    for (const auto& [name, attribute] : older->attributes()) {
      const auto kept = newer.attributes().find(name);
      INFO(newer.Name() << " " << version << " " << name);
      CHECK(
          (opset::findRevision(findOp(newer.Name()), version) != nullptr ||
           (kept != newer.attributes().end() && kept->second.default_value.SerializeAsString() ==
                                                    attribute.default_value.SerializeAsString())));
    }
  }
}

TEST_CASE("conversion keeps names, metadata, functions and missing data", "[io][opset]") {
  const auto original = parseModelText(R"(
    <ir_version: 8, opset_import: ["" : 11, "local" : 1], doc_string: "kept">
    g (float[2, 3] x) => (float[] y) <float[2, 3] w = ["location": "absent"]> {
      a = Add(x, w)  [sum] b = ReduceSum <axes = [1]> (a)  y = local.F <keep = 0> (b)
    }
    <domain: "local", opset_import: ["" : 11]>
    F <keep> (a) => (b) { b = ReduceSum <axes = [0], keepdims: int = @keep> (a) })");
  const auto converted = convertOpset(*original, 18);
  CHECK(original->opset() == 11);
  CHECK(converted->externalFiles.size() == 1);
  CHECK(converted->functions[0].opsets[0].version == 18);
  CHECK_THAT(toText(*converted),
             ContainsSubstring(R"(doc_string: "kept")") &&
                 ContainsSubstring(R"(w = ["location": "absent"])") &&
                 ContainsSubstring("[sum] b = ReduceSum(a, ") &&
                 ContainsSubstring("b = ReduceSum <keepdims: int = @keep> (a, "));
}

}  // namespace
}  // namespace onnxopt::testing::io
