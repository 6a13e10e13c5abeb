// Padding is left out only where that changes no result.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "passes/measure/comparison.h"
#include "passes/pipeline/registry.h"
#include "tests/support/encoders.h"
#include "tests/support/reference_session.h"

namespace onnxopt::testing {
namespace {

const Batch kLeftPadded = {{0, 0, 3, 1}, {0, 2, 5, 1}, {1, 2, 3, 4}};
const std::vector<Batch> kAllKinds = {kRightPadded, kLeftPadded,   kScattered,
                                      kDense,       kWithEmptyRow, kAllPadding};

/// Makes each padded position differ from the others.
const std::string kWithPlaces = R"(
    length = Shape<start = 1, end = 2>(ids)
    used = Slice(places, axis0, length, axis0)
    e = Gather(table, ids)
    h = Add(e, used))";

PassOptions askingByMask(bool mayRun) {
  PassOptions options{.padding = {.mask = "mask"}, .checksNewNodes = true};
  options.measure.enabled = mayRun;
  return options;
}

/// How many rows the embedding of a packed model looks up for `batch`.
int64_t tokensComputed(Model& packed, const Batch& batch) {
  Graph& graph = packed.graph();
  const Value* table = *std::ranges::find(graph.inputs(), "table", &Value::name);
  graph.addOutput((*table->uses().begin()).user().input(1), {"rows", {.type = {DType::Int64}}});
  const int64_t count =
      ReferenceSession(packed).run(feedFor(packed, batch)).at("rows")->elementCount();
  graph.eraseOutput(graph.outputCount() - 1);
  return count;
}

}  // namespace

TEST_CASE("A padded position that pooling selects is computed", "[padding]") {
  const std::string lastToken = "count = ReduceSum(mask, axis1)  at = Add(count, last)  ";
  const std::string pooling = GENERATE_COPY(
      std::string("pooled = Gather<axis = 1>(y, axis0)"),
      std::string("pooled = Slice(y, axis0, axis1, axis1)"),
      lastToken + "deep = Unsqueeze(at, axis2)  pooled = GatherND<batch_dims = 1>(y, deep)",
      lastToken +
          "deep = Unsqueeze(at, axis2)  width = Constant<value_ints = [1, 1, 4]>()"
          "wide = Expand(deep, width)  pooled = GatherElements<axis = 1>(y, wide)",
      lastToken +
          "sizes = Mul(count, axis0)  each = Add(sizes, length)"
          "starts = CumSum<exclusive = 1>(each, first)  place = Add(starts, at)"
          "tokens = Reshape(y, flat)  pooled = Gather(tokens, place)");
  const std::string masking =
      GENERATE("masked = Where(visible, scores, low)", "masked = Where(visible, scores, infinite)");
  CAPTURE(pooling, masking);
  const Encoder encoder{.body = attentionLayer(masking) + pooling,
                        .outputs = "float[B, S, 4] y, float[B, 1, 4] pooled",
                        .embedding = kWithPlaces};
  const auto model = encoder.parse();
  CHECK(runPasses(*model, askingByMask(/*mayRun=*/false)).warnings.empty());
  requireSameResults(*encoder.parse(), *model, kAllKinds);
  CHECK(tokensComputed(*model, {{1, 2, 0, 0}, {3, 0, 0, 0}}) == 4);
  CHECK(tokensComputed(*model, {{0, 0, 1, 2}, {3, 0, 0, 0}}) == 8);
  CHECK(tokensComputed(*model, {{1, 2, 3}}) == 3);
}

TEST_CASE("Masked pooling is exact without a run, also for rows without tokens", "[padding]") {
  const std::string pooling = GENERATE(
      "f = Cast<to = 1>(keep)  kept = Mul(y, f)  pooled = ReduceSum(kept, axis1)",
      "f = Cast<to = 1>(keep)  row = Transpose<perm = [0, 2, 1]>(f)  pooled = MatMul(row, y)",
      "drop = Where(keep, zero, low)  l = Add(y, drop)  pooled = ReduceMax<axes = [1]>(l)",
      "l = Where(keep, y, low)  share = Softmax<axis = 1>(l)  parts = Mul(share, y)"
      "pooled = ReduceSum(parts, axis1)");
  CAPTURE(pooling);
  const Encoder encoder{.body = attentionLayer() + "keep = Reshape(real, column)" + pooling,
                        .outputs = "float[B, 1, 4] pooled",
                        .embedding = kWithPlaces};
  const auto model = encoder.parse();
  CHECK(runPasses(*model, askingByMask(/*mayRun=*/false)).warnings.empty());
  requireSameResults(*encoder.parse(), *model, kAllKinds);
  CHECK(tokensComputed(*model, kLeftPadded) == 10);
}

TEST_CASE("A model whose padding leaks is left as it is", "[padding]") {
  const std::string body =
      GENERATE(attentionLayer("masked = Identity(scores)"),
               attentionLayer("penalty = Where(visible, one, zero)  masked = Add(scores, penalty)"),
               attentionLayer("queries = Transpose<perm = [0, 1, 3, 2]>(visible)"
                              "masked = Where(queries, scores, low)"),
               attentionLayer("start = Constant<value = int64[1] {-9223372036854775807}>()"
                              "mirrored = Slice(visible, last, start, last, last)"
                              "masked = Where(mirrored, scores, low)"),
               std::string("a = MatMul(h, w)  mean = ReduceMean<axes = [1]>(a)  y = Sub(a, mean)"),
               std::string("a = MatMul(h, w)  mean = ReduceMean<axes = [0]>(a)  y = Sub(a, mean)"),
               std::string("a = MatMul(h, w)  y = Concat<axis = 1>(a, a)"));
  const bool mayRun = GENERATE(true, false);
  CAPTURE(body, mayRun);
  const auto model =
      Encoder{.body = body, .outputs = "float[B, T, 4] y", .embedding = kWithPlaces}.parse();
  const PassReport report = runPasses(*model, askingByMask(mayRun));
  CHECK(anyContains(report.warnings, mayRun ? "changes the results" : "no mask is shown"));
  CHECK(countNodes(*model, "NonZero") == 0);
  CHECK(countNodes(*model, "PythonOp") == 0);
}

TEST_CASE("A leak is found behind a label that it rarely changes", "[padding]") {
  const auto model = Encoder{.body = R"(
      a = MatMul(h, w)  mean = ReduceMean<axes = [1], keepdims = 0>(a)
      prior = Constant<value = float[4] {0, 50, 0, 0}>()
      scores = Add(mean, prior)  label = ArgMax<axis = 1>(scores))",
                             .outputs = "int64[B, 1] label",
                             .embedding = kWithPlaces}
                         .parse();
  CHECK(anyContains(runPasses(*model, askingByMask(/*mayRun=*/true)).warnings, "ReduceMean"));
}

TEST_CASE("A causal model without a mask is packed for padding on the right", "[padding]") {
  const Encoder encoder{.body = "a = MatMul(h, w)  sums = CumSum(a, axis1)  y = MatMul(sums, v)",
                        .inputs = "int64[B, S] ids",
                        .embedding = kWithPlaces};
  const auto model = encoder.parse();
  CHECK(anyContains(runPasses(*model, {.padding = {.padId = 0}}).notes, "on the right"));
  requireSameResults(*encoder.parse(), *model, kAllKinds);
  CHECK(tokensComputed(*model, {{1, 2, 0, 0}, {3, 0, 0, 0}}) == 4);
}

TEST_CASE("A token with the pad id is real if the mask says so", "[padding]") {
  const auto [name, isInverted] = GENERATE(table<std::string, bool>(
      {{"attention_mask", false}, {"second", false}, {"key_padding_mask", true}, {"gaps", true}}));
  CAPTURE(name);
  const Encoder encoder{
      .body =
          "given = Cast<to = 9>(" + name + ")  mask = " + (isInverted ? "Not" : "Identity") +
          "(given)" + attentionLayer() +
          "keep = Reshape(real, column)  kept = Where(keep, y, zero)  z = ReduceSum(kept, axis1)",
      .outputs = "float[B, 1, 4] z",
      .inputs = "int64[B, S] ids, int64[B, S] " + name,
      .embedding = kWithPlaces};
  const auto original = encoder.parse();
  const auto model = encoder.parse();
  CHECK(runPasses(*model, {.padding = {.padId = 0}}).figures.at("attentions_by_row") == 1);
  for (Ints mask : {Ints{1, 1, 1, 0, 1, 1, 0, 0}, Ints{1, 0, 1, 0, 0, 0, 0, 0}}) {
    for (int64_t& flag : mask) flag = isInverted ? 1 - flag : flag;
    NamedTensors feed = feedFor(*model, {{4, 5, 0, 0}, {6, 0, 0, 0}});
    feed[name] = Tensor::fromInts(DType::Int64, {2, 4}, mask);
    CHECK(compareTensors(*ReferenceSession(*original).run(feed).at("z"),
                         *ReferenceSession(*model).run(feed).at("z"), {1e-4, 1e-5})
              .mismatch == "");
  }
}

TEST_CASE("A pad id does not overrule a mask of another length", "[padding]") {
  const auto model = Encoder{.body = "y = MatMul(h, w)  total = ReduceSum(mask, axis1)",
                             .outputs = "float[B, S, 4] y, int64[B, 1] total",
                             .inputs = "int64[B, S] ids, int64[B, T] mask"}
                         .parse();
  CHECK(anyContains(runPasses(*model, {.padding = {.padId = 0}}).warnings, "--padding-mask"));
  CHECK(countNodes(*model, "NonZero") == 0);
}

TEST_CASE("One row of a mask may serve the whole batch", "[padding]") {
  const Encoder encoder{.body = attentionLayer(), .inputs = "int64[B, S] ids, int64[rows, S] mask"};
  const auto model = encoder.parse();
  runPasses(*model, askingByMask(/*mayRun=*/true));
  NamedTensors feed = feedFor(*model, {{4, 5, 0}, {6, 7, 0}});
  const TensorPtr expected = ReferenceSession(*model).run(feed).at("y");
  feed["mask"] = Tensor::fromInts(DType::Int64, {1, 3}, Ints{1, 1, 0});
  CHECK(compareTensors(*expected, *ReferenceSession(*model).run(feed).at("y"), {}).mismatch == "");
}

}  // namespace onnxopt::testing
