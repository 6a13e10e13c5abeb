#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "ir/census.h"
#include "tests/support/extreme_inputs.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

struct Avoidance {
  std::string op;
  int opset;
  std::string graph;
  Range range = Range::NonFinite;
};

Avoidance unary(const std::string& op, int opset, const std::string& attributes = "",
                Range range = Range::NonFinite) {
  return {op, opset, "($T[N,M] x) => (y) { y = " + op + attributes + "(x) }", range};
}

Avoidance attention(int opset, const std::string& inputs, const std::string& node) {
  return {"Attention", opset, "(" + inputs + ") => (y) { " + node + " }", Range::Small};
}

const std::string kHeads = "$T[1,4,N,2] q, $T[1,2,M,2] k, $T[1,2,M,3] v";

std::vector<Avoidance> avoidances() {
  std::vector<Avoidance> rows{
      unary("Celu", 12, "<alpha = 2.0>"),
      unary("Clip", 10, "<min = -1.0>"),
      unary("Elu", 13),
      unary("Gelu", 20),
      unary("Gelu", 20, R"(<approximate = "tanh">)"),
      unary("HardSigmoid", 11),
      unary("HardSwish", 14),
      unary("IsNaN", 9),
      unary("IsNaN", 20),
      unary("LeakyRelu", 21),
      unary("LogSoftmax", 21, "<axis = 0>", Range::Large),
      unary("Mish", 18),
      unary("Relu", 14),
      unary("Selu", 22),
      {"Shrink", 11, "($F[N,M] x) => (y) { y = Shrink<bias = 1.0, lambd = 2.0>(x) }", Range::Large},
      unary("Softmax", 11),
      unary("Softmax", 13),
      unary("Softplus", 18, "", Range::Small),
      {"Softplus", 18, "(float[N,M] x) => (y) { y = Softplus(x) }"},
      unary("Softsign", 18),
      unary("Swish", 24),
      unary("ThresholdedRelu", 13),
      unary("Trilu", 14),
      {"Softplus", 18,
       "(float[N] x) => (y) <float low = {-60}> { c = Max(x, low)  s = Softplus(c)  y = Log(s) }"},
      {"Trilu", 14, "($T[2,N,M] x, int64 k) => (y) { y = Trilu<upper = 0>(x, k) }"},
      {"Clip", 13, "($T[N,M] x, $T low, $T high) => (y) { y = Clip(x, low, high) }", Range::Large},
      {"Clip", 13, R"(($T[N,M] x) => (y) <$T high = {2}> { y = Clip(x, "", high) })"},
      {"Max", 13, "($T[N,M] x, $T[M] z) => (y) { y = Max(x, z, x) }"},
      {"Min", 13, "($T[N,M] x, $T[N,1] z) => (y) { y = Min(x, z) }"},
      {"PRelu", 16, "($T[N,M] x, $T[M] z) => (y) { y = PRelu(x, z) }"},
      {"GreaterOrEqual", 16, "($T[N,M] x, $T[M] z) => (y) { y = GreaterOrEqual(x, z) }"},
      {"LessOrEqual", 12, "($T[N,M] x, $T[M] z) => (y) { y = LessOrEqual(x, z) }"},
      {"CastLike", 19, "(int8[N] x, $T[M] z) => (y) { y = CastLike(x, z) }"},
      {"DynamicQuantizeLinear", 11,
       "(float[N,M] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }", Range::Large},
      {"Range", 11, "(int64 a) => (y) <int64 b = {9}, int64 c = {2}> { y = Range(a, b, c) }"},

      {"LayerNormalization", 17,
       "($T[N,2,M] x, $T[2,M] g) => (y) { y = LayerNormalization<axis = 1>(x, g, g) }",
       Range::Large},
      {"LayerNormalization", 17,
       "($T[N,M] x, $T[M] g) => (y, m, r) { y, m, r = LayerNormalization(x, g) }", Range::Large},
      {"RMSNormalization", 23, "($T[N,M] x, $T[M] g) => (y) { y = RMSNormalization(x, g) }"},
      {"GroupNormalization", 21,
       "($T[N,4,M] x, $T[4] g) => (y) { y = GroupNormalization<num_groups = 2>(x, g, g) }",
       Range::Small},
      {"InstanceNormalization", 13,
       "($T[N,2,M,2] x, $T[2] g) => (y) { y = InstanceNormalization(x, g, g) }", Range::Small},
      {"MeanVarianceNormalization", 13,
       "($T[N,2,M,2] x) => (y) { y = MeanVarianceNormalization(x) }", Range::Small},
      {"GlobalLpPool", 13,
       "($T[N,2,M] x) => (y, z) { y = GlobalLpPool(x)  z = GlobalLpPool<p = 3>(x) }"},

      attention(23, kHeads, "y = Attention(q, k, v)"),
      attention(23, kHeads + ", bool[N,M] m", "y = Attention<is_causal = 1>(q, k, v, m)"),
      attention(23, kHeads + ", $T[1,1,N,M] m",
                "y = Attention<scale = 0.25, softcap = 3.0>(q, k, v, m)"),
      attention(
          23, "$T[N,M,8] q, $T[N,M,4] k, $T[N,2,3,2] p",
          R"(a, b, c = Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>(q, k, k, "", p, p)
                   s = Size(b)  t = CastLike(s, a)  y = Add(a, t))"),
      attention(
          24, kHeads,
          R"(n = Constant<value_ints = [1]>()  y = Attention<is_causal = 1>(q, k, v, "", "", "", n))"),
      attention(25, kHeads, "y = Attention<left_window_size = 1, right_window_size = 0>(q, k, v)"),
      {"Attention", 23,
       R"((float[N,1,3,2] x) => (y) <float[3,3] m = {-3.4028235e38, -3.4028235e38, -inf, 0, -inf, 1, -1e30, -1e30, -1e30}>
         { y = Attention(x, x, x, m) })",
       Range::Large},
      {"Attention", 23, R"((float[1,2,N,2] q, float[1,2,M,2] k, bool[N,M] m) => (y, a, b, s) {
         y, a, b, s = Attention<qk_matmul_output_mode = 3>(q, k, k, m) })",
       Range::Large},
      {"Attention", 24,
       "(float[1,2,3,2] q, float[1,2,4,2] k, bool[3,4] m) => (y) { y = Attention(q, k, k, m) }",
       Range::Large},
      {"RotaryEmbedding", 23,
       "($T[N,2,M,4] x, $T[N,M,2] c, $T[N,M,2] s) => (y) { y = RotaryEmbedding(x, c, s) }",
       Range::Large},
      {"RotaryEmbedding", 23,
       R"(($T[N,M,12] x, $T[2,2] c, $T[2,2] s, bool[N,M] b) => (y) { p = Cast<to = 7>(b)
         y = RotaryEmbedding<interleaved = 1, num_heads = 2, rotary_embedding_dim = 4>(x, c, s, p) })",
       Range::Large},
      {"AffineGrid", 20,
       "(float[N,2,3] t, float[N,1,M,3] x) => (y) { s = Shape(x)  y = AffineGrid<align_corners = "
       "1>(t, s) }",
       Range::Large},
      {"AffineGrid", 20,
       "($T[N,3,4] t, float[N,1,2,1,M] x) => (y) { s = Shape(x)  y = AffineGrid(t, s) }",
       Range::Large},
      {"GridSample", 16, "($T[N,2,3,M] x, $T[N,M,2,2] g) => (y) { y = GridSample(x, g) }",
       Range::Large},
      {"GridSample", 20, R"(($T[N,2,3,M] x, $T[N,M,2,2] g) => (y) {
         y = GridSample<mode = "nearest", padding_mode = "border", align_corners = 1>(x, g) })",
       Range::Large},
      {"Gemm", 13,
       "($T[M,N] x, $T[3,M] w, $T[3] b) => (y) { y = Gemm<transA = 1, transB = 1, alpha = 2.0, "
       "beta = 0.5>(x, w, b) }",
       Range::Large},
      {"Einsum", 13,
       R"(($T[N,2,3] a, $T[3,M] b) => (y) { y = Einsum<equation = "bij,jk->kb">(a, b) })",
       Range::Large},

      {"Flatten", 14, "($T[N,M,M,2] x) => (y) { y = Flatten<axis = 2>(x) }"},
      {"Flatten", 11, "($T[N,2,M] x) => (y) { y = Flatten<axis = -1>(x) }"},
      {"Squeeze", 13, "($T[1,N,1,M] x) => (y) <int64[2] a = {0,2}> { y = Squeeze(x, a) }"},
      {"Unsqueeze", 13, "($T[N,M] x) => (y) <int64[3] a = {0,2,4}> { y = Unsqueeze(x, a) }"},
      {"Unsqueeze", 11, "($T[N,2] x) => (y) { y = Unsqueeze<axes = [1,2]>(x) }"},
      {"Split", 11, "($T[N,5] x) => (y, z) { y, z = Split<axis = 1, split = [2, 3]>(x) }"},
      {"Split", 18, "($T[N,M] x) => (y, z) { y, z = Split<axis = -1, num_outputs = 2>(x) }"},
      {"Split", 13,
       "($T[N] a, $T[M] b) => (y, z) { x = Concat<axis = 0>(a, b)  n = Shape(a)  m = Shape(b)  s = "
       "Concat<axis = 0>(m, n)  y, z = Split(x, s) }"},
      {"ScatterND", 13,
       "($T[3,4,N] x, $T[2,N] u) => (y) <int64[2,2] i = {0,-1, -1,2}> { y = ScatterND(x, i, u) }"},
      {"ScatterND", 18,
       R"((float[3,4,N] x, float[2,N] u) => (y) <int64[2,2] i = {0,-1, 0,3}> { y = ScatterND<reduction = "add">(x, i, u) })"},
      {"CenterCropPad", 18, "($T[N,M] x) => (y) <int64[2] s = {2, 3}> { y = CenterCropPad(x, s) }"},
      {"NegativeLogLikelihoodLoss", 13,
       "($T[N,2] x, bool[N] b) => (y) { t = Cast<to = 7>(b)  y = NegativeLogLikelihoodLoss(x, t) "
       "}"},
      {"SoftmaxCrossEntropyLoss", 13,
       "($T[N,2] x, bool[N] b) => (y) { t = Cast<to = 7>(b)  y = SoftmaxCrossEntropyLoss(x, t) }"},
  };
  for (const std::string op : {"BlackmanWindow", "HammingWindow", "HannWindow"})
    rows.push_back({op, 17, "(float[N,M] x) => (y) { n = Size(x)  y = " + op + "(n) }"});
  for (const std::string op :
       {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"}) {
    const std::string head = op == "ReduceLogSumExp" ? "($F[N,M] x)" : "($T[N,M] x)";
    rows.push_back(
        {op, 13, fmt::format("{} => (y) {{ y = {}<axes = [1], keepdims = 0>(x) }}", head, op)});
    rows.push_back(
        {op, 18, "(float[N,M] x, bool[1] b) => (y) { a = Cast<to = 7>(b)  y = " + op + "(x, a) }"});
  }
  return rows;
}

TEST_CASE("A decomposition equals its operator on extreme inputs", "[lower]") {
  for (const Avoidance& row : avoidances()) {
    checkOnExtremeInputs(row.graph, row.opset, row.range, [&](std::unique_ptr<Model>& model) {
      runPasses(*model, {.passes = {"none"}, .avoidOps = {row.op}, .checksNewNodes = true});
      CHECK_FALSE(countOperators(*model).contains(row.op));
    });
  }
}

TEST_CASE("Each function body of ONNX is among the decompositions that are tested", "[lower]") {
  const std::vector<Avoidance> rows = avoidances();
  // ONNX Runtime has no kernel for these and runs the body itself. SequenceMap is not decomposed.
  const std::vector<std::string> untested{"Bernoulli", "CausalConvWithState", "LinearAttention",
                                          "SequenceMap"};
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (!schema.domain().empty() || !(schema.HasFunction() || schema.HasContextDependentFunction()))
      continue;
    INFO(schema.Name());
    CHECK(std::ranges::count(rows, schema.Name(), &Avoidance::op) +
              std::ranges::count(untested, schema.Name()) >
          0);
  }
}

}  // namespace
}  // namespace onnxopt::testing
