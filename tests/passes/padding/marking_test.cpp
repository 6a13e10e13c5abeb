// Markers, the density test, and verification.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/support/error.h"
#include "passes/padding/marker.h"
#include "passes/padding/padding.h"
#include "passes/pipeline/registry.h"
#include "passes/verify/verify.h"
#include "tests/support/encoders.h"
#include "tests/support/reference_session.h"
#include "tests/support/scratch.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kProduct = "y = MatMul(h, w)";

std::string flagOnResult(const std::string& function) {
  return "e = Gather(table, ids)  c, h = com.microsoft.PythonOp<func_name = \"" + function +
         "\">(e)";
}

std::string flagOn(const std::string& ids) {
  return "c, flagged = com.microsoft.PythonOp<func_name = \"a.b.FlagAndPrintDensity\", "
         "input_int_scalars = [3]>(" +
         ids + ")\n";
}

std::string flaggedAten(int padId) {
  return "pad = Constant<value = int64 {" + std::to_string(padId) + R"(}>()
      e = org.pytorch.aten.ATen<operator = "embedding">(table, ids, pad)
      c, h = com.microsoft.PythonOp<func_name = "_FlagPaddingElimination">(e))";
}

PassOptions markingByMask() {
  PassOptions options = markingOptions();
  options.padding = {.mask = "mask", .density = 1};
  return options;
}

Ints zeroRowsIn(const Tensor& y) {
  const std::vector<double> numbers = *y.toDoubles();
  Ints rows;
  for (int64_t row = 0; 4 * row < std::ssize(numbers); ++row) {
    if (numbers[4 * row] == 0) rows.push_back(row);
  }
  return rows;
}

/// The positions at which y is zero for the ids 0, 1, 2 and 3.
Ints paddingOf(Model& model, const Ints& mask = {0, 0, 0, 0}) {
  NamedTensors feed = feedFor(model, {{0, 1, 2, 3}});
  feed["mask"] = Tensor::fromInts(DType::Int64, {1, 4}, mask);
  return zeroRowsIn(*ReferenceSession(model).run(feed).at("y"));
}

/// Turns the weights into constants, so that samples need hold only the ids and the mask.
std::unique_ptr<Model> withWeights(const Encoder& encoder) {
  auto model = encoder.parse();
  const NamedTensors feed = feedFor(*model, {{0}});
  const std::vector<Value*> weights(model->graph().inputs().begin() + 2,
                                    model->graph().inputs().end());
  for (Value* weight : weights) {
    weight->replaceAllUsesWith(model->addConstant(feed.at(weight->name), weight->name));
  }
  model->graph().eraseInputs(weights);
  return model;
}

Verdict verifyPasses(const Encoder& encoder, const PassOptions& options) {
  const auto model = withWeights(encoder);
  const auto reference = cloneModel(*model);
  const PassReport report = runPasses(*model, options);
  return compareModels(*reference, *model, options.sampleFiles, {}, report.intendedChanges);
}

}  // namespace

TEST_CASE("Each form of marker gives its pad id and goes, with its imports", "[padding]") {
  const auto check = [](const std::string& embedding, std::optional<int64_t> given, int64_t used) {
    CAPTURE(embedding);
    const auto model = Encoder{.body = kProduct, .embedding = embedding}.parse();
    const PassReport report = runPasses(*model, {.padding = {.padId = given}});
    CHECK(model->opsets.size() == 1);
    CHECK(paddingOf(*model) == Ints{used});
    CHECK(anyContains(report.warnings, "is ignored") == (given && given != used));
  };
  check(flagOnResult("_FlagPaddingElimination"), 1, 1);
  check(flagOnResult("some.module.FlagPaddingElimination"), 1, 1);
  check(flagOn("ids") + "h = Gather(table, flagged)", std::nullopt, 3);
  check(flagOn("ids") + "h = Gather(table, flagged)", 1, 3);
  check(flaggedAten(2), std::nullopt, 2);
  check(flaggedAten(-1), 1, 1);
  // As ORTModule caches them: without a context.
  check(R"(e = Gather(table, ids)
           h = com.microsoft.PythonOp<func_name = "_FlagPaddingElimination">(e))",
        1, 1);
  check(flagOn("ids").substr(std::string_view("c, ").size()) + "h = Gather(table, flagged)",
        std::nullopt, 3);
}

TEST_CASE("Where nothing can be packed, the marker goes with a warning", "[padding]") {
  const auto check = [](const Encoder& encoder, std::optional<int64_t> padId, const char* reason) {
    const auto model = encoder.parse();
    const PassReport report = runPasses(*model, {.padding = {.padId = padId}});
    CAPTURE(reason, report.warnings);
    CHECK(anyContains(report.warnings, reason));
    CHECK(model->opsets.size() == 1);
    CHECK(paddingOf(*model).empty());
  };
  const std::string flagged = flagOnResult("_FlagPaddingElimination");
  check({.body = kProduct, .embedding = flagged}, std::nullopt, "--pad-id");
  check({.body = kProduct, .embedding = flaggedAten(-1)}, std::nullopt, "--pad-id");
  check({.body = kProduct, .opset = 10, .embedding = flagged}, 0, "--opset 11");
  check(
      {.body = "q, scale, point = DynamicQuantizeLinear(h)  y = DequantizeLinear(q, scale, point)",
       .embedding = flagged},
      0, "dynamic quantization");
}

TEST_CASE("The runtime's own dynamic quantization is not packed either", "[padding]") {
  const auto model = Encoder{.body = R"(
      q = Cast<to = 3>(w)
      y = com.microsoft.DynamicQuantizeMatMul(h, q, one))"}
                         .parse();
  CHECK(anyContains(runPasses(*model, markingOptions()).warnings, "dynamic quantization"));
  CHECK(countNodes(*model, "NonZero") == 0);
}

TEST_CASE("A marker on labels is only removed, and other PythonOps stay", "[padding]") {
  const auto model = Encoder{.body = flagOn("mask") + R"(
      scores = Transpose<perm = [0, 2, 1]>(h)
      loss = SoftmaxCrossEntropyLoss(scores, flagged)
      d, y = com.microsoft.PythonOp<func_name = "NotAFlagPaddingElimination">(h))",
                             .outputs = "float loss, float[B, S, 4] y"}
                         .parse();
  CHECK(runPasses(*model, {}).warnings.empty());
  CHECK(countNodes(*model, "PythonOp") == 1);
  CHECK(countNodes(*model, "NonZero") == 0);
  CHECK(model->opset("com.microsoft") == 1);
}

TEST_CASE("A marker on the positions does not displace that on the tokens", "[padding]") {
  const auto model = Encoder{.body = flagOn("mask") + R"(
      p = Gather(places, flagged)
      sum = Add(p, h)
      y = MatMul(sum, w))",
                             .embedding = "h = Gather(table, ids)"}
                         .parse();
  runPasses(*model, markingOptions());
  CHECK(countNodes(*model, "NonZero") == 1);
  CHECK(paddingOf(*model) == Ints{0});
}

TEST_CASE("Density is measured at the embedding's own input", "[padding]") {
  const Scratch scratch;
  writeSample(scratch / "a", {{1, 1, 1, 5}});
  writeSample(scratch / "b", {{1, 2}, {3, 4}});
  const Encoder encoder{.body = kProduct, .embedding = R"(
      step = Constant<value = int64 {1}>()
      lowered = Sub(ids, step)
      h = Gather(table, lowered))"};
  PassOptions options = markingOptions({});
  options.sampleFiles = {scratch / "a", scratch / "b"};
  for (const double limit : {0.51, 0.5}) {
    options.padding.density = limit;
    const auto model = encoder.parse();
    const PassReport report = runPasses(*model, options);
    CHECK(report.figures.at("padding_density") == 0.5);
    CHECK(anyContains(report.notes,
                      limit > 0.5 ? "50.0%, below 51%, so it is marked" : "not marked"));
    CHECK(padding::findPaddingMarkers(*model).size() == (limit > 0.5 ? 1 : 0));
  }
}

TEST_CASE("The largest table is marked, once, unless another is named", "[padding]") {
  const Encoder encoder{.body = "[tokens] t = Gather(table, ids)  y = Add(h, t)",
                        .embedding = "[types] h = Gather(places, mask)"};
  for (const std::string name : {"", "types", "places", "h"}) {
    PassOptions options = markingOptions({"mark-padding"});
    options.padding.embedding = name;
    const auto model = encoder.parse();
    runPasses(*model, options);
    const auto markers = padding::findPaddingMarkers(*model);
    REQUIRE(markers.size() == 1);
    CHECK(markers.front()->input(0)->name == (name.empty() ? "ids" : "mask"));
  }
}

TEST_CASE("Positions are not marked, even if their table is the largest", "[padding]") {
  for (const std::string positions :
       {"at = Identity(position_ids)",
        "size = Shape<start = 1>(ids)  end = Squeeze(size)  step = Squeeze(axis1) "
        "at = Range(first, end, step)",
        "count = CumSum(mask, last)  at = Mul(count, mask)",
        "real = Greater(ids, first)  ones = Cast<to = 7>(real)  at = CumSum(ones, last)"}) {
    CAPTURE(positions);
    const auto model =
        Encoder{
            .body = positions + "p = Gather(many, at)  y = Add(h, p)",
            .inputs =
                "int64[B, S] ids, int64[B, S] mask, int64[B, S] position_ids, float[512, 4] many"}
            .parse();
    runPasses(*model, markingOptions({}));
    CHECK(padding::findPaddingMarkers(*model).at(0)->input(0)->name == "ids");
  }
}

TEST_CASE("A packed model is not marked again", "[padding]") {
  for (const Encoder& encoder :
       {Encoder{.body = attentionLayer()}, Encoder{.body = kProduct,
                                                   .outputs = "float[S, 4] y",
                                                   .inputs = "int32[S] ids, bool[S] mask"}}) {
    for (const PassOptions& options : {markingOptions(), markingByMask()}) {
      const auto packed = encoder.parse();
      runPasses(*packed, options);
      const PassReport report = runPasses(*parseModel(serializeModel(*packed)), options);
      CHECK(anyContains(report.notes, "is packed already"));
      for (const PassRecord& pass : report.passes) CHECK(pass.changes == 0);
    }
  }
}

TEST_CASE("A mask follows ids that are transposed or reshaped", "[padding]") {
  const auto check = [](const std::string& inputs, const std::string& arranging, const Ints& idDims,
                        const Ints& maskDims, const Ints& mask) {
    CAPTURE(inputs, arranging);
    const auto model = Encoder{.body = kProduct,
                               .outputs = "float[X, Y, 4] y",
                               .inputs = inputs,
                               .embedding = arranging + "h = Gather(table, arranged)"}
                           .parse();
    NamedTensors feed = feedFor(*model, {{0}});
    feed["ids"] = Tensor::fromInts(DType::Int64, idDims, Ints(mask.size(), 5));
    feed["mask"] = Tensor::fromInts(DType::Int64, maskDims, mask);
    CHECK(runPasses(*model, markingByMask()).warnings.empty());
    return zeroRowsIn(*ReferenceSession(*model).run(feed).at("y"));
  };
  const std::string transposed = "arranged = Transpose(ids)";
  const Ints mask = {1, 0, 1, 1, 1, 1};
  CHECK(check("int64[B, S] ids, int64[B, S] mask", transposed, {3, 2}, {3, 2}, mask) == Ints{3});
  CHECK(check("int64[2, 2] ids, int64[2, 2] mask", transposed, {2, 2}, {2, 2}, {1, 0, 1, 1}) ==
        Ints{2});
  CHECK(check("int64[S, B] ids, int64[B, S] mask", "arranged = Identity(ids)", {2, 3}, {3, 2},
              mask) == Ints{3});
  CHECK(check("int64[B, 3, S] ids, int64[B, 3, S] mask",
              "size = Shape<start = 2>(ids)  to = Concat<axis = 0>(last, size)"
              "arranged = Reshape(ids, to)",
              {1, 3, 2}, {1, 3, 2}, mask) == Ints{1});
}

TEST_CASE("A mask is refused for ids that the model cuts", "[padding]") {
  const auto model =
      Encoder{.body = kProduct,
              .outputs = "float[B, T, 4] y",
              .embedding = "cut = Slice(ids, axis0, last, axis1)  h = Gather(table, cut)"}
          .parse();
  CHECK_THROWS_WITH(runPasses(*model, markingByMask()), ContainsSubstring("may not line up"));
}

TEST_CASE("A saved marker keeps its pad id or its mask", "[padding]") {
  const auto check = [](const PaddingOptions& padding, const Ints& positions) {
    const auto marked = Encoder{.body = kProduct}.parse();
    runPasses(*marked, {.passes = {"mark-padding"}, .padding = padding});
    const auto model = parseModel(serializeModel(*marked));
    runPasses(*model, {});
    CHECK(paddingOf(*model, {0, 1, 0, 1}) == positions);
  };
  check({.padId = 2, .density = 1}, {2});
  check({.mask = "mask", .density = 1}, {0, 2});
  check({.padId = 2, .mask = "mask", .density = 1}, {0, 2});
}

TEST_CASE("Marking says what it lacks", "[padding]") {
  const auto check = [](const PaddingOptions& padding, const char* message) {
    const auto model = Encoder{.body = kProduct}.parse();
    const PassOptions options{.passes = {"mark-padding"}, .padding = padding};
    CHECK_THROWS_AS(runPasses(*model, options), UsageError);
    CHECK_THROWS_WITH(runPasses(*model, options), ContainsSubstring(message));
  };
  check({.density = 1}, "--pad-id or --padding-mask");
  check({.padId = 20, .density = 1}, "not among the 20 rows");
  check({.mask = "masc", .density = 1}, "did you mean 'mask'");
  check({.mask = "bias", .density = 1}, "one number for each id");
  check({.padId = 0, .embedding = "word", .density = 1}, "did you mean 'words'");
}

TEST_CASE("Verification passes a model that masks its padding", "[padding]") {
  const Encoder marked{.body = attentionLayer(), .embedding = flaggedAten(2)};
  CHECK(verifyPasses(marked, {}).failure == "");
  CHECK(verifyPasses({.body = attentionLayer()}, markingOptions()).failure == "");
  CHECK(verifyPasses({.body = attentionLayer()}, markingOptions({})).failure == "");
  CHECK(verifyPasses({.body = attentionLayer()}, markingByMask()).failure == "");

  const Encoder reordered{.body = R"(
      a = MatMul(h, w)
      channels = Transpose<perm = [2, 1, 0]>(a)
      t = Transpose<perm = [1, 0, 2]>(a)
      rows = Reshape(t, flat))",
                          .outputs = "float[4, S, B] channels, float[N, 4] rows"};
  CHECK(verifyPasses(reordered, markingOptions()).failure == "");
}

TEST_CASE("Verification passes a packed model whose ramps became exits", "[padding]") {
  PassOptions options = markingOptions({"default", "early-exit"});
  options.earlyExit = {{"early", "late"}, ExitRule::MaxProbability, {0.5}};
  const Encoder pooled{.body = attentionLayer() + R"(
      early = Gather<axis = 1>(q, first)
      late = Gather<axis = 1>(y, first))",
                       .outputs = "float[B, 4] early, float[B, 4] late"};
  const Encoder perToken{.body = attentionLayer() + "early = Tanh(q)  late = Tanh(y)",
                         .outputs = "float[B, S, 4] early, float[B, S, 4] late"};
  CHECK(verifyPasses(pooled, options).failure == "");
  options.earlyExit.thresholds = {2};
  CHECK(verifyPasses(pooled, options).failure == "");
  CHECK(verifyPasses(perToken, options).failure == "");
}

TEST_CASE("Thresholds are chosen while the marker and its ATen embedding are there", "[padding]") {
  const Encoder encoder{.body = attentionLayer() + R"(
      early = Gather<axis = 1>(h, first)
      late = Gather<axis = 1>(y, first))",
                        .outputs = "float[B, 4] early, float[B, 4] late",
                        .embedding = flaggedAten(0)};
  const auto model = encoder.parse();
  const NamedTensors weights = feedFor(*model, kDense);
  for (Value* input : model->graph().inputs()) {
    if (isFloat(input->dtype())) input->setDefaultValue(weights.at(input->name));
  }
  const Scratch scratch;
  writeSample(scratch / "set", kRightPadded);
  PassOptions options{.passes = {"default", "early-exit"}, .sampleFiles = {scratch / "set"}};
  options.earlyExit = {{"early", "late"}, ExitRule::MaxProbability, {}, 1.0};
  const PassReport report = runPasses(*model, options);
  CHECK(report.figures.at("exit_agreement") == 1);
  CHECK(report.figures.at("exit_branches") == 1);
  CHECK(report.figures.at("packed_flops_share") > 0);
}

TEST_CASE("A passing comparison says nothing of padding", "[padding]") {
  const Encoder encoder{.body = attentionLayer() + "pooled = Gather<axis = 1>(y, first)",
                        .outputs = "float[B, 4] pooled"};
  const Verdict verdict = verifyPasses(encoder, markingOptions());
  CHECK(verdict.passed);
  CHECK_FALSE(anyContains(verdict.notes, "padd"));
}

TEST_CASE("A shipped model is compared at its real tokens", "[padding]") {
  const PaddingOptions options =
      GENERATE(PaddingOptions{.padId = 0}, PaddingOptions{.mask = "mask"});
  const auto original = withWeights({.body = attentionLayer()});
  const auto passes = [&](const Encoder& shipped, const PassOptions& how) {
    const auto model = withWeights(shipped);
    runPasses(*model, how);
    const std::vector changes = {padding::ignoringPadding(*original, {.padding = options})};
    return compareModels(*cloneModel(*original), *model, {}, {}, changes).passed;
  };
  CHECK(passes({.body = attentionLayer()}, {.padding = options}));
  CHECK(passes({.body = attentionLayer()}, {}));
  CHECK_FALSE(passes({.body = attentionLayer("masked = Identity(scores)")}, {}));
}

}  // namespace onnxopt::testing
