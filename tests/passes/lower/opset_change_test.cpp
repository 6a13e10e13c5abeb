#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/shape/inference.h"
#include "passes/lower/opset_change.h"
#include "passes/pipeline/change_opset.h"
#include "tests/support/extreme_inputs.h"
#include "tests/support/scratch.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Conversion {
  int from;
  std::vector<int> targets;
  std::string graph;
};

std::string ofMatrix(const std::string& body) { return "($T[N,M] x) => (y) " + body; }
std::string ofPicture(const std::string& body) { return "(float[N,2,4,M] x) => (y) " + body; }

std::string roiAlign(const std::string& attributes) {
  return "(float[1,2,5,5] x) => (y) <float[1,4] r = {0.5, 0.5, 3, 4}, int64[1] i = {0}> { [align] "
         "y "
         "= RoiAlign<output_height = 2, output_width = 2" +
         attributes + ">(x, r, i) }";
}

PassReport converted(std::unique_ptr<Model>& model, int opset, PassOptions options = {}) {
  return changeOpset(model, opset, options);
}

void checkConversions(const std::vector<Conversion>& rows) {
  for (const Conversion& row : rows) {
    for (const int to : row.targets) {
      INFO("to " << to);
      checkOnExtremeInputs(row.graph, row.from, Range::Small, [&](auto& model) {
        converted(model, to, {.passes = {"none"}});
        CHECK(model->opset() == to);
      });
    }
  }
}

TEST_CASE("Raising the opset keeps the results, of empty tensors too", "[opset]") {
  checkConversions({
      {11, {13, 21}, ofPicture("{ a = Softmax(x)  y = LogSoftmax<axis = 2>(a) }")},
      {11, {13, 21}, ofPicture("{ a = Softmax<axis = -2>(x)  y = Hardmax<axis = 0>(a) }")},
      {7, {13}, "(float[N,5,1,1] x) => (y) { y = Softmax(x) }"},
      {10,
       {11, 21},
       "(float[1,2,4,5] x) => (y) <float[4] s = {1, 1, 0.75, 1.7}> { y = Resize(x, s) }"},
      {10, {13}, ofPicture("<float[4] s = {1, 1, 0.75, 0.6}> { y = Resize(x, s) }")},
      {11, {13}, ofPicture(R"(<float[0] r = {}, float[4] s = {1, 1, 2, 0.5}> {
         y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">(x, r, s) })")},
      {11, {18}, "($T[N,M] x) => (y, z) { y, z = Split(x) }"},
      {10, {16, 21}, roiAlign("")},
      {18,
       {21},
       ofPicture("<float[1] g = {3}> { y = GroupNormalization<num_groups = 1>(x, g, g) }")},
      {24, {25}, ofMatrix("{ y = Swish(x) }")},
      {17, {23}, ofPicture("{ y = GlobalLpPool(x) }")},
      {11,
       {19, 22},
       ofPicture("{ y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
                 "ceil_mode = 1, count_include_pad = 1>(x) }")},
  });
}

TEST_CASE("Lowering the opset keeps the results, of empty tensors too", "[opset]") {
  checkConversions({
      {18, {17, 11}, ofMatrix("<int64[1] a = {1}> { y = ReduceMean<keepdims = 0>(x, a) }")},
      {20, {17, 11}, ofMatrix("<int64[1] a = {0}> { y = ReduceMax(x, a) }")},
      {18, {11}, "(float[N,M] x) => (y) { y = ReduceSum<noop_with_empty_axes = 1>(x) }"},
      {18, {17, 11}, "($T[N,M] x) => (y, z) { y, z = Split<axis = 1, num_outputs = 2>(x) }"},
      {18,
       {17, 11},
       "(float[N,7] x) => (a, b, c) { a, b, c = Split<axis = 1, num_outputs = 3>(x) }"},
      {18,
       {17, 11},
       ofMatrix(R"(<int64[2] p = {1, 2}, int64[1] a = {-1}> { y = Pad(x, p, "", a) })")},
      {19, {18}, ofMatrix(R"(<int64[4] p = {0, 1, 1, 1}> { y = Pad<mode = "wrap">(x, p) })")},
      {19,
       {17, 11},
       ofPicture(
           R"(<float[2] s = {2, 1.5}> { y = Resize<axes = [3, 2], mode = "linear">(x, "", s) })")},
      {18,
       {17, 11},
       ofPicture(R"(<int64[1] s = {7}> { y = Resize<axes = [2], antialias = 0>(x, "", "", s) })")},
      {14, {13}, ofMatrix("{ t = Transpose(x)  s = Shape(t)  y = Reshape<allowzero = 1>(x, s) }")},
      {15, {11}, ofPicture("{ y = Shape<start = -3, end = 3>(x) }")},
      {13, {11}, ofPicture("{ a = Softmax<axis = 1>(x)  y = LogSoftmax(a) }")},
      {13, {11}, ofPicture("<int64[1] a = {-1}> { u = Unsqueeze(x, a)  y = Squeeze(u, a) }")},
      {13, {11}, ofMatrix("{ y = ArgMax<axis = 1, select_last_index = 1>(x) }")},
      {14, {13, 11}, "($T[N,M] x, $T[M] z) => (y) { a = Add(x, z)  m = Max(a, z)  y = Mul(m, x) }"},
      {14, {13, 11}, ofMatrix("{ y = Relu(x) }")},
      {13, {11}, "($T[N,M] x, $T low) => (y) { y = Clip(x, low) }"},
      {15, {11}, "(float[N,M] x) => (y) <int64 e = {5}> { y = Pow(x, e) }"},
      {15, {11}, ofMatrix("<float e = {2}> { y = Pow(x, e) }")},
      {16, {11}, "($T[N,M] x, $T[M] z) => (y) { y = LessOrEqual(x, z) }"},
      {14, {11}, ofMatrix("{ y = Trilu(x) }")},
      {20, {17, 11}, ofMatrix("{ y = Gelu(x) }")},
      {22, {11}, ofMatrix("<float r = {0.5}> { d = Dropout(x, r)  y = HardSwish(d) }")},
      {17, {11}, "($T[N,M] x, $T[M] g) => (y) { y = LayerNormalization(x, g, g) }"},
      {21,
       {18, 11},
       "(float[N,4,M] x, float[4] g) => (y) { y = GroupNormalization<num_groups = 2>(x, g, g) }"},
      {23,
       {11},
       "(float[N,M,8] x, bool[M,M] m) => (y) { y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, "
       "x, x, m) }"},
      {21,
       {13, 11},
       ofPicture(
           R"(<float[2] s = {0.5, 0.25}, int8[2] z = {-3, 4}> { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) })")},
      {21, {19}, ofPicture("<float s = {0.5}> { y = QuantizeLinear<output_dtype = 3>(x, s) }")},
      {16, {13}, roiAlign(R"(, coordinate_transformation_mode = "output_half_pixel")")},
      {22,
       {21},
       ofPicture("{ y = MaxPool<kernel_shape = [1, 2], strides = [2, 3], ceil_mode = 1>(x) }")},
      {22,
       {11},
       ofPicture("{ y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], "
                 "ceil_mode = 1>(x) }")},
      {20, {17}, "(float[1,3,4,1] x) => (y) { y = DFT(x) }"},
      {20,
       {16},
       R"((float[1,2,4,4] x, float[1,3,3,2] g) => (y) { y = GridSample<mode = "cubic">(x, g) })"},
      {19, {11}, ofPicture("{ y = AveragePool<kernel_shape = [2, 1], dilations = [1, 1]>(x) }")},
  });
}

TEST_CASE("What cannot be said in an opset is refused by name", "[opset]") {
  const std::tuple<int, int, std::string, std::string> cases[] = {
      {16, 13, roiAlign(""), "RoiAlign node 'align' from opset 16 to 13"},
      {16, 23, roiAlign(""), "the nearest opset with one is 21"},
      {16, 22, ofPicture("{ y = RandomNormalLike(x) }"), "no kernel"},
      {16, 22, ofPicture("{ y = Bernoulli(x) }"), "no kernel"},
      {17, 13, "(double[N] x) => (y) { y = LeakyRelu(x) }", "the nearest opset with one is 16"},
      {17, 21, "(double[N] x) => (y) { y = LeakyRelu(x) }", "the nearest opset with one is 18"},
      {18, 17, "(double[N] x) => (y) { y = Softsign(x) }", "the nearest opset with one is 18"},
      {16, 29, ofPicture("{ y = Neg(x) }"), "would not load opset 29"},
      {18, 17,
       ofPicture(R"(<float[4] s = {1, 1, 1, 0.5}> { y = Resize<antialias = 1>(x, "", s) })"),
       "'antialias'"},
      {18, 17, "(float[N,M] x, int64[1] a) => (y) { y = ReduceMean(x, a) }", "must be a constant"},
  };
  for (const auto& [from, to, graph, cause] : cases) {
    auto model = modelWithGraph(graph, from);
    CHECK_THROWS_WITH(converted(model, to), ContainsSubstring(cause));
    if (to < from || to > 28) continue;
    model = modelWithGraph(graph, from);
    inferTypes(*model);
    CHECK_FALSE(lower::canRaiseOpset(*model, to));
  }
}

TEST_CASE("What folds is no obstacle to an older opset", "[opset]") {
  auto model = modelWithGraph(R"((float[N,3] x) => (y) <int64[1] a = {3}, int64[1] b = {5}> {
    axes = BitwiseAnd(a, b)  m = ReduceMean(x, axes)  y = HardSwish(m) })",
                              18);
  const PassReport report = converted(model, 11);
  CHECK(operatorsOf(*model) == "ReduceMean HardSigmoid Mul");
  CHECK(report.notes ==
        std::vector<std::string>{"Converted opset 18 to 11, decomposing 1 HardSwish"});
}

TEST_CASE("A function is inlined where only that lets it be converted", "[opset]") {
  auto model = parseModelText(R"(<ir_version: 10, opset_import: ["": 20, "local": 1]>
    g (float[2] x) => (float[2] y) { y = local.f(x) }
    <domain: "local", opset_import: ["": 20]> f (x) => (y) { y = HardSwish(x) })");
  converted(model, 13, {.passes = {"none"}});
  CHECK(operatorsOf(*model) == "HardSigmoid Mul");
}

TEST_CASE("A user's rule runs once, on the side of the conversion that it is written for",
          "[opset]") {
  const Scratch scratch;
  writeFile(scratch / "rules.onnxtxt",
            R"(<ir_version: 10, opset_import: ["" : 20]> rules () => () {}
    <domain: "find", opset_import: ["" : 20]> newer (x) => (y) { y = Gelu(x) }
    <domain: "replace", opset_import: ["" : 20]> newer (x) => (y) { y = Relu(x) }
    <domain: "find", opset_import: ["" : 13]> older (x) => (y) { y = Sin(x) }
    <domain: "replace", opset_import: ["" : 13]> older (x) => (y) { s = Sin(x)  y = ReduceMax<axes = [0]>(s) })");
  auto model = modelWithGraph("(float[1,2] x) => (float[1,2] y) { g = Gelu(x)  y = Sin(g) }", 20);
  PassOptions options{.passes = {"none"}, .ruleFiles = {scratch / "rules.onnxtxt"}};
  changeOpset(model, 13, options);
  runPasses(*model, options);
  CHECK(operatorsOf(*model) == "Relu Sin ReduceMax");
}

}  // namespace
}  // namespace onnxopt::testing
