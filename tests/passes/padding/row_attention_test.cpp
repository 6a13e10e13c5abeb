// Attention that runs on one row at a time, and the masks that allow it.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "passes/pipeline/registry.h"
#include "tests/support/encoders.h"
#include "tests/support/reference_session.h"

namespace onnxopt::testing {
namespace {

/// So many that they take the padded form.
const Batch kShortRows = {{1, 2}, {3, 0}, {0, 4}, {0, 0}, {5, 6}, {7, 0}, {8, 9}, {2, 0}};
const std::vector<Batch> kEveryPadding = {kRightPadded,  kScattered,  kDense,
                                          kWithEmptyRow, kAllPadding, kShortRows};

/// `distance`, [S, S], is the key's position less the query's.
const std::string kDistances = R"(
    shape = Shape(ids)
    step = Constant<value = int64 {1}>()
    length = Gather(shape, step)
    keyAt = Range(first, length, step)
    queryAt = Unsqueeze(keyAt, axis1)
    distance = Sub(keyAt, queryAt)
    slope = Cast<to = 1>(distance)
    penalty = Where(visible, zero, low)
)";

PassOptions packingByMask(std::vector<std::string> passes = {"default"}) {
  PassOptions options = markingOptions(std::move(passes));
  options.padding = {.mask = "mask", .density = 1};
  return options;
}

/// A model that is packed, saved and loaded again, and that gives the original's results.
struct Packed {
  explicit Packed(const Encoder& encoder, const PassOptions& options = packingByMask(),
                  const std::vector<Batch>& batches = kEveryPadding)
      : model(encoder.parse()), report(runPasses(*model, options)) {
    checkInvariants(*model);
    model = parseModel(serializeModel(*model));
    requireSameResults(*encoder.parse(), *model, batches);
  }

  size_t count(std::string_view type) const { return countNodes(*model, type); }

  /// Whether the Loop does anything between the product of queries and keys and the Softmax.
  bool masksScores() const {
    bool masks = false;
    forEachNode(model->graph(), [&](const Node& node) {
      masks |= node.is(Op::Softmax) && node.graph().owner()->is(Op::Loop) &&
               node.input(0)->producerIf(Op::MatMul) == nullptr;
    });
    return masks;
  }

  std::unique_ptr<Model> model;
  PassReport report;
};

}  // namespace

TEST_CASE("A mask that hides only padding is dropped", "[padding]") {
  const std::string masking = GENERATE(
      "penalty = Where(visible, zero, low)  masked = Add(penalty, scores)",
      "masked = Where(visible, scores, infinite)",
      "hidden = Not(visible)  masked = Where(hidden, low, scores)",
      "m = Reshape(mask, keys)  f = Cast<to = 1>(m)  i = Sub(one, f)  penalty = Mul(i, low)"
      "masked = Add(scores, penalty)",
      "m = Reshape(mask, keys)  hidden = Equal(m, first)  masked = Where(hidden, low, scores)",
      "queries = Transpose<perm = [0, 1, 3, 2]>(visible)  both = And(queries, visible)"
      "masked = Where(both, scores, low)");
  CAPTURE(masking);
  const Packed packed({.body = attentionLayer(masking)});
  CHECK(packed.count("Loop") == 1);
  CHECK_FALSE(packed.masksScores());
  CHECK(packed.report.figures.at("attentions_by_row") == 1);
}

TEST_CASE("A mask that may hide real tokens stays", "[padding]") {
  // Rows that hold several texts number them in the mask. Here the ids do.
  const Encoder segments{.body = attentionLayer(R"(
      byKey = Reshape(ids, keys)
      byQuery = Transpose<perm = [0, 1, 3, 2]>(byKey)
      same = Equal(byKey, byQuery)
      isPad = Equal(byKey, first)
      isReal = Not(isPad)
      both = And(same, isReal)
      masked = Where(both, scores, low))")};
  const Packed packed(segments, markingOptions(), {{{1, 1, 2, 2, 0}, {3, 0, 3, 4, 4}}});
  CHECK(packed.count("Loop") == 1);
  CHECK(packed.masksScores());
}

TEST_CASE("Biases, causal masks and windows are taken at the real positions", "[padding]") {
  const std::string masking = GENERATE(
      "biased = Add(scores, slope)  masked = Add(biased, penalty)",
      "both = Add(slope, penalty)  masked = Add(scores, both)",
      "past = LessOrEqual(distance, first)  both = And(past, visible)"
      "masked = Where(both, scores, low)",
      "far = Abs(distance)  near = LessOrEqual(far, step)  window = Where(near, penalty, low)"
      "masked = Add(scores, window)",
      "alibi = Cast<to = 1>(keyAt)  masked = Sum(scores, alibi, penalty)");
  CAPTURE(masking);
  const Packed packed({.body = attentionLayer(kDistances + masking)},
                      packingByMask({GENERATE("default", "eliminate-padding")}));
  CHECK(packed.count("Loop") == 1);
}

TEST_CASE("Heads may share an axis with the batch, and the sequence may come first", "[padding]") {
  const Packed packed({.body = R"(
      length = Shape<start = 1, end = 2>(ids)
      two = Constant<value_ints = [2]>()
      t = Transpose<perm = [1, 0, 2]>(h)
      q = MatMul(t, w)
      byHead = Concat<axis = 0>(length, last, two)
      split = Reshape(q, byHead)
      rows = Transpose<perm = [1, 0, 2]>(split)
      scores = Einsum<equation = "bqd,bkd->bqk">(rows, rows)
      square = Concat<axis = 0>(last, two, length, length)
      apart = Reshape(scores, square)
      real = Cast<to = 9>(mask)
      visible = Reshape(real, keys)
      masked = Where(visible, apart, low)
      weights = Softmax(masked)
      stack = Concat<axis = 0>(last, length, length)
      stacked = Reshape(weights, stack)
      mixed = Einsum<equation = "bqk,bkd->qbd">(stacked, rows)
      shape = Shape(t)
      context = Reshape(mixed, shape)
      out = MatMul(context, v)
      y = Transpose<perm = [1, 0, 2]>(out))"});
  CHECK(packed.count("Loop") == 1);
}

TEST_CASE("The Attention operator runs row by row", "[padding]") {
  const std::string causal = GENERATE("0", "1");
  const std::string mask = GENERATE("both = Or(visible, never)", "both = Add(penalty, slope)");
  const Encoder encoder{.body = "real = Cast<to = 9>(mask)  visible = Reshape(real, keys)" +
                                kDistances + "never = Greater(distance, length)" + mask + R"(
      q = MatMul(h, w)
      k = MatMul(h, v)
      a = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = )" +
                                causal + ">(q, k, h, both)  y = MatMul(a, v)",
                        .opset = 23};
  CAPTURE(causal, mask);
  // Or is not shown to hide padding, since its other side is not known to be false.
  CHECK(Packed(encoder).count("Loop") == (mask.starts_with("both = Add") ? 1 : 0));
}

TEST_CASE("Attention stays padded, and says why, where rows are not shown to be apart",
          "[padding]") {
  const auto check = [](const Encoder& encoder, const char* reason) {
    const Packed packed(encoder, packingByMask(), {kRightPadded, kDense});
    CAPTURE(encoder.body, packed.report.notes);
    CHECK(packed.count("Loop") == 0);
    CHECK(anyContains(packed.report.notes, "1 of 1 attentions still run on the padded batch"));
    CHECK(anyContains(packed.report.notes, reason));
  };
  check({.body =
             attentionLayer("small = Where(visible, scores, zero)  far = Where(visible, zero, one)"
                            "step = Constant<value_float = 200.0>()  penalty = Mul(far, step)"
                            "masked = Sub(small, penalty)")},
        "no mask is shown");
  check({.body = attentionLayer("sums = CumSum(scores, last)  masked = Where(visible, sums, low)")},
        "CumSum");
  check({.body =
             attentionLayer() + "total = ReduceMax<axes = [0, 1, 2, 3]>(weights)  e = Sign(total)",
         .outputs = "float[B, S, 4] y, float[1, 1, 1, 1] e"},
        "read elsewhere");
}

TEST_CASE("One unpadded row, and many short rows, go without the Loop", "[padding]") {
  const Packed packed({.body = attentionLayer()});
  Graph& graph = packed.model->graph();
  for (const Node& node : graph.nodes()) {
    if (!node.is(Op::If)) continue;
    REQUIRE(node.subgraph("then_branch")->name == "attention_padded");
    graph.addOutput(node.input(0), {"padded", {.type = {DType::Bool}}});
  }
  ReferenceSession session(*packed.model);
  const auto isPadded = [&](const Batch& batch) {
    return session.run(feedFor(*packed.model, batch)).at("padded")->toInts() == Ints{1};
  };
  CHECK(isPadded(kShortRows));
  CHECK(isPadded({{1, 2, 3}}));
  CHECK_FALSE(isPadded({{1, 2, 0}}));
  CHECK_FALSE(isPadded(kDense));
  CHECK_FALSE(isPadded(Batch(8, Ints(9, 1))));
}

TEST_CASE("Loops and sequences can be turned off", "[padding]") {
  const Encoder encoder{.body = attentionLayer()};
  CHECK(Packed(encoder).count("SequenceInsert") > 0);
  CHECK(Packed({.body = attentionLayer(), .opset = 12}).count("SequenceInsert") == 0);

  PassOptions options = packingByMask();
  options.avoidOps = {"SequenceInsert"};
  const Packed stacked(encoder, options);
  CHECK(stacked.count("Loop") == 1);
  CHECK(stacked.count("SequenceEmpty") == 0);

  options.avoidOps = {"Loop"};
  CHECK(Packed(encoder, options).count("Loop") == 0);
  options.avoidOps = {};
  options.skip = {"attention-by-row"};
  const Packed skipped(encoder, options);
  CHECK(skipped.count("Loop") == 0);
  CHECK(anyContains(skipped.report.notes, "attention-by-row is skipped"));
}

}  // namespace onnxopt::testing
