// The rewrite: what is packed, and that results stay the same.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "ir/invariants.h"
#include "passes/pipeline/registry.h"
#include "tests/support/encoders.h"
#include "tests/support/reference_session.h"

namespace onnxopt::testing {
namespace {

using Names = std::vector<std::string>;

/// Checks the pass alone, where nodes keep their names, and then among the default passes.
void requirePacking(const Encoder& encoder, const Names& packed, const Names& padded = {},
                    const std::vector<Batch>& batches = {kRightPadded, kScattered, kDense}) {
  const auto original = encoder.parse();
  for (const std::string passes : {"eliminate-padding", "default"}) {
    CAPTURE(passes);
    const auto model = encoder.parse();
    CHECK(runPasses(*model, markingOptions({passes})).warnings == Names{});
    checkInvariants(*model);
    CHECK(countNodes(*model, "NonZero") > 0);
    requireSameResults(*original, *model, batches);
    if (passes == "default") continue;
    for (const std::string& name : packed) CHECK((isPacked(*model, name) ? "" : name) == "");
    for (const std::string& name : padded) CHECK((isPacked(*model, name) ? name : "") == "");
  }
}

const std::string kRealColumn = "flags = Cast<to = 9>(mask)  keep = Reshape(flags, column)\n";

}  // namespace

TEST_CASE("Nothing sees padding between the embedding and the output", "[padding]") {
  for (const int opset : {11, 13, 21}) {
    requirePacking({.body = attentionLayer(), .opset = opset},
                   {"words", "project", "combine", "residual", "score"}, {},
                   {kRightPadded, kScattered, kDense, kWithEmptyRow, kAllPadding});
  }
}

TEST_CASE("Without a Loop, padded queries lose their mask, and real ones keep it", "[padding]") {
  for (const std::string masking :
       {"penalty = Where(visible, zero, low)  masked = Add(penalty, scores)",
        "masked = Where(visible, scores, low)",
        "hidden = Not(visible)  masked = Where(hidden, low, scores)"}) {
    CAPTURE(masking);
    const Encoder encoder{.body = attentionLayer(masking)};
    requirePacking(encoder, {"combine"});

    const auto model = encoder.parse();
    PassOptions options = markingOptions({"eliminate-padding"});
    options.skip = {"attention-by-row"};
    runPasses(*model, options);
    for (const Node& node : model->graph().nodes()) {
      if (node.is(Op::Softmax))
        model->graph().addOutput(node.input(0), {"masked", {.type = {DType::Float}}});
    }
    const auto scores =
        *ReferenceSession(*model).run(feedFor(*model, {{5, 0, 0}})).at("masked")->toDoubles();
    // Two heads, one real query and two padded keys.
    CHECK(std::ranges::count_if(scores, [](double score) { return score < -1e8; }) == 4);
  }
}

TEST_CASE("Normalizations, activations and position embeddings stay packed", "[padding]") {
  requirePacking({.body = R"(
      length = Shape<start = 1, end = 2>(h)
      used = Slice(places, axis0, length, axis0)
      [place] placed = Add(h, used)
      [mean] mean = ReduceMean<axes = [-1]>(placed)
      centred = Sub(placed, mean)
      [norm] normal = LayerNormalization(centred, bias)
      a, b = Split<axis = -1>(normal)
      gate = Sigmoid(b)
      [join] joined = Concat<axis = 2>(gate, a)
      wide = Cast<to = 11>(joined)
      narrow = Cast<to = 1>(wide)
      [einsum] projected = Einsum<equation = "bsh,hk->bsk">(narrow, w)
      [softmax] y = Softmax(projected))"},
                 {"place", "mean", "norm", "join", "einsum", "softmax"});
}

TEST_CASE("Tokens may be flattened for Gemm", "[padding]") {
  requirePacking({.body = R"(
      shape = Shape(h)
      rows = Reshape(h, flat)
      [gemm] product = Gemm<transB = 1>(rows, w, bias)
      restored = Reshape(product, shape)
      [after] y = Add(restored, h))"},
                 {"gemm", "after"});
}

TEST_CASE("The sequence may come before the batch", "[padding]") {
  requirePacking({.body = kRealColumn + R"(
      t = Transpose<perm = [1, 0, 2]>(h)
      [before] a = MatMul(t, w)
      keepFirst = Transpose<perm = [1, 0, 2]>(keep)
      masked = Where(keepFirst, a, low)
      weights = Softmax<axis = 0>(masked)
      [after] b = MatMul(weights, v)
      y = Transpose<perm = [1, 0, 2]>(b))"},
                 {"before", "after"});
}

TEST_CASE("What a model writes over its padding reaches the pooling", "[padding]") {
  requirePacking({.body = kRealColumn + R"(
      [product] a = MatMul(h, w)
      zeroed = Where(keep, a, zero)
      sum = ReduceSum(zeroed, axis1)
      lowered = Where(keep, a, low)
      largest = ReduceMax<axes = [1]>(lowered)
      attention = Softmax<axis = 1>(lowered)
      weighted = Mul(attention, a)
      pooled = ReduceSum(weighted, axis1))",
                  .outputs = "float[B, 1, 4] sum, float[B, 1, 4] largest, float[B, 1, 4] pooled"},
                 {"product"});
}

TEST_CASE("Tokens keep their places in a convolution, a batch norm and a running sum",
          "[padding]") {
  requirePacking({.body = kRealColumn + R"(
      zeroed = Where(keep, h, zero)
      sums = CumSum(zeroed, axis1)
      channels = Transpose<perm = [0, 2, 1]>(sums)
      kernel = Unsqueeze(v, axis2)
      convolved = Conv(channels, kernel)
      variance = Exp(bias)
      normal = BatchNormalization(convolved, bias, bias, bias, variance)
      back = Transpose<perm = [0, 2, 1]>(normal)
      [after] y = MatMul(back, w))"},
                 {"after"});
}

TEST_CASE("A reversed sequence is not taken for the tokens", "[padding]") {
  requirePacking({.body = R"(
      start = Constant<value = int64[1] {-9223372036854775807}>()
      reversed = Slice(h, last, start, axis1, last)
      [product] a = MatMul(reversed, w)
      restored = Slice(a, last, start, axis1, last)
      [after] y = Add(restored, h))"},
                 {"after"}, {"product"});
}

TEST_CASE("Heads are not taken for positions when they are as many", "[padding]") {
  requirePacking({.body = R"(
      split = Reshape(h, heads)
      byHead = Transpose<perm = [0, 2, 1, 3]>(split)
      small = Constant<value = float[2, 2] {1, 2, 3, 5}>()
      [product] a = MatMul(byHead, small)
      back = Transpose<perm = [0, 2, 1, 3]>(a)
      y = Reshape(back, merged))",
                  .outputs = "float[2, 2, 4] y",
                  .inputs = "int64[2, 2] ids, int64[2, 2] mask"},
                 {"words"}, {"product"}, {{{3, 0}, {0, 5}}, {{1, 2}, {3, 0}}});
}

TEST_CASE("The batch may be one row, or have no axis", "[padding]") {
  const std::vector<Batch> batches = {{{4, 0, 2, 0}}, {{1, 2}}};
  requirePacking({.body = attentionLayer(),
                  .outputs = "float[1, S, 4] y",
                  .inputs = "int64[1, S] ids, int64[1, S] mask"},
                 {"project", "combine", "score"}, {}, batches);
  requirePacking(
      {.body = "[product] y = MatMul(h, w)", .outputs = "float[S, 4] y", .inputs = "int32[S] ids"},
      {"product"}, {}, batches);
}

TEST_CASE("The mask may name its dimensions differently", "[padding]") {
  requirePacking({.body = attentionLayer(), .inputs = "int64[B, S] ids, int64[rows, length] mask"},
                 {"project", "combine", "residual", "score"});
}

TEST_CASE("Outputs of every type and layout are zero at padding", "[padding]") {
  requirePacking({.body = "a = Cast<to = 10>(h)  y = Abs(a)", .outputs = "float16[B, S, 4] y"},
                 {"words"});
  requirePacking({.body = "a = MatMul(h, w)  y = Greater(a, zero)", .outputs = "bool[B, S, 4] y"},
                 {"words"});
  requirePacking({.body = "a = MatMul(h, w)  y = ArgMax<axis = 2, keepdims = 0>(a)",
                  .outputs = "int64[B, S] y"},
                 {"words"});
  requirePacking({.body = kRealColumn + R"(
      t = Transpose<perm = [0, 2, 1]>(h)
      scores = MatMul(h, t)
      keepKeys = Transpose<perm = [0, 2, 1]>(keep)
      y = Where(keepKeys, scores, zero))",
                  .outputs = "float[B, S, S] y"},
                 {"words"});
}

TEST_CASE("Reading a shape unpacks nothing", "[padding]") {
  const Encoder encoder{.body = "a = MatMul(h, w)  shape = Shape(a)  y = Relu(a)",
                        .outputs = "float[B, S, 4] y, int64[3] shape"};
  requirePacking(encoder, {"words"});
  const auto model = encoder.parse();
  runPasses(*model, markingOptions({"eliminate-padding"}));
  CHECK(model->graph().output(1)->producerIf(Op::Concat) != nullptr);
}

TEST_CASE("Empty ids are accepted", "[padding]") {
  const std::vector<Batch> batches = {{}, {{}, {}}, kScattered};
  const std::string positions = R"(
      length = Shape<start = 1, end = 2>(h)
      used = Slice(places, axis0, length, axis0)
      placed = Add(h, used)
      t = Transpose<perm = [1, 0, 2]>(placed)
      a = MatMul(t, w)
      y = Transpose<perm = [1, 0, 2]>(a))";
  requirePacking({.body = positions}, {"words"}, {}, batches);
  std::string attention = attentionLayer();
  attention.replace(attention.find("Reshape(real, keys)"), 19, "Unsqueeze<axes = [1, 2]>(real)");
  requirePacking({.body = attention, .opset = 11}, {"score"}, {}, batches);
  attention.replace(attention.find("visible ="), 40,
                    "two = Constant<value_ints = [1, 2]>()  visible = Unsqueeze(real, two)");
  requirePacking({.body = attention}, {"score"}, {}, batches);
}

TEST_CASE("Token types are looked up for real tokens only", "[padding]") {
  const Encoder encoder{.body = "[types] e = Gather(places, mask)  y = Add(h, e)"};
  requirePacking(encoder, {"words"});
  const auto model = encoder.parse();
  runPasses(*model, markingOptions());
  for (const Node& node : model->graph().nodes()) CHECK(node.name != "types");
}

TEST_CASE("A subgraph reads padded values", "[padding]") {
  requirePacking({.body = R"(
      [product] a = MatMul(h, w)
      total = ReduceSum<keepdims = 0>(bias)
      condition = Greater(total, zero)
      b = If(condition) <then_branch = t () => (float[B, S, 4] r) { r = Relu(a) },
                         else_branch = e () => (float[B, S, 4] n) { n = Neg(a) }>
      [after] y = Add(a, b))"},
                 {"product", "after"});
}

TEST_CASE("The summary gives the share of packed FLOPs, and a second run finds nothing",
          "[padding]") {
  const auto model = Encoder{.body = attentionLayer()}.parse();
  const PassReport report = runPasses(*model, markingOptions());
  CHECK(anyContains(report.notes, "% of the FLOPs"));
  CHECK(report.figures.at("packed_flops_share") > 0.8);
  CHECK(report.figures.at("packed_flops_share") <= 1);
  for (const PassRecord& pass : runPasses(*model, {}).passes) CHECK(pass.changes == 0);
}

}  // namespace onnxopt::testing
