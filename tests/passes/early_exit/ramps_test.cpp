// Models with one output per ramp.

#include "passes/early_exit/ramps.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <set>

#include "ir/ops/flops.h"
#include "ir/shape/inference.h"
#include "ir/support/error.h"
#include "passes/early_exit/threshold_search.h"
#include "passes/verify/verify.h"
#include "tests/support/exit_networks.h"
#include "tests/support/reference_session.h"
#include "tests/support/scratch.h"

namespace onnxopt::testing::exits {
namespace {

using Catch::Matchers::ContainsSubstring;
using Names = std::vector<std::string>;

std::unique_ptr<Model> ramped(const std::string& outputs = "", const std::string& more = "",
                              int opset = 17) {
  return network(
      "(" + repeat("float[16,16] w_layer#, float[16,3] w_ramp#,", 1, 4) +
          "float[N,16] h0) => (float[N,3] l1" + repeat(", float[N,3] l#", 2, 4) + outputs + ") {" +
          repeat("m# = MatMul(h@, w_layer#) h# = Tanh(m#) l# = MatMul(h#, w_ramp#)", 1, 4) + more +
          "}",
      opset);
}

PassOptions exitingBy(ExitRule rule, std::vector<double> thresholds,
                      Names ramps = {"l1", "l2", "l3", "l4"}) {
  PassOptions options = earlyExitOptions();
  options.earlyExit = {std::move(ramps), rule, std::move(thresholds)};
  return options;
}

bool isSure(std::span<const double> logits, ExitRule rule, double threshold) {
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit);
  double entropy = 0;
  for (const double logit : logits) entropy -= std::exp(logit) / sum * (logit - std::log(sum));
  return rule == ExitRule::Entropy ? entropy < threshold
                                   : std::exp(std::ranges::max(logits)) / sum > threshold;
}

/// An .npy is not enough for a sample, so this writes a test_data_set folder with one TensorProto.
std::filesystem::path writeSample(const Scratch& scratch, const Tensor& rows) {
  REQUIRE(rows.dims() == Ints{100, 16});
  const std::string header = "\x08\x64\x08\x10\x10\x01\x4a\x80\x32";
  writeFile(scratch / "set/input_0.pb", header + std::string(rows.bytes()->view()));
  return scratch / "set";
}

TEST_CASE("each row leaves at the first ramp that is sure of it", "[exit]") {
  const auto [rule, threshold] =
      GENERATE(std::pair(ExitRule::Entropy, 0.5), std::pair(ExitRule::MaxProbability, 0.8));
  const Conversion model(ramped("", "", GENERATE(11, 18)), exitingBy(rule, {threshold}));
  CHECK(model.branches() == 3);

  NamedTensors feed{{"h0", noise({40, 16}, 1)}};
  const NamedTensors ramps = ReferenceSession(*model.before).run(feed);
  const NamedTensors result = ReferenceSession(*model.after).run(feed);
  REQUIRE(result.size() == 2);
  REQUIRE(result.at("exit_index")->dims() == Ints{40});
  const Ints exits = *result.at("exit_index")->toInts();
  CHECK(std::set(exits.begin(), exits.end()).size() == 4);
  for (size_t row = 0; row < exits.size(); ++row) {
    for (int64_t ramp = 0; ramp <= exits[row]; ++ramp) {
      const std::vector<double> all = *ramps.at("l" + std::to_string(ramp + 1))->toDoubles();
      const auto logits = std::span(all).subspan(3 * row, 3);
      CHECK((ramp == 3 || isSure(logits, rule, threshold)) == (ramp == exits[row]));
      if (ramp != exits[row]) continue;
      CHECK(std::abs(result.at("exit_logits")->toDoubles()->at(3 * row) - logits[0]) < 1e-4);
    }
  }
}

TEST_CASE("thresholds can be fed, and a batch may be empty", "[exit]") {
  const Conversion model(ramped(), exitingBy(ExitRule::MaxProbability, {2, 0, 2, 2}));
  NamedTensors feed{{"h0", noise({2, 16}, 1)}};
  CHECK(model.branchesRun(feed) == 1);
  feed["exit_thresholds"] = floats({2, 2, 0, 2});
  CHECK(model.branchesRun(feed) == 2);
  CHECK(ReferenceSession(*model.after).run(feed).at("exit_index")->toInts() == Ints{2, 2});
  const NamedTensors empty = ReferenceSession(*model.after).run({{"h0", noise({0, 16}, 1)}});
  CHECK(empty.at("exit_index")->dims() == Ints{0});
  CHECK(empty.at("exit_logits")->dims() == Ints{0, 3});
}

TEST_CASE("a masked class adds no entropy, and NaN takes the last ramp", "[exit]") {
  const Conversion model(
      network("(float[N,3] x) => (float[N,3] a, float[N,3] b) { a = Identity(x)  b = Tanh(x) }"),
      exitingBy(ExitRule::Entropy, {0.1}, {"a", "b"}));
  const TensorPtr x = floats({9, 0, -INFINITY, NAN, 9, 0, 1, 1, 1})->reshaped({3, 3});
  CHECK(ReferenceSession(*model.after).run({{"x", x}}).at("exit_index")->toInts() == Ints{0, 1, 1});
}

TEST_CASE("a ramp that holds probabilities gets no second softmax", "[exit]") {
  const auto [rule, threshold] =
      GENERATE(std::pair(ExitRule::Entropy, 0.3), std::pair(ExitRule::MaxProbability, 0.9));
  const std::string ramp = GENERATE("a = Softmax(x)", "l = LogSoftmax(x)  a = Exp(l)");
  const Conversion model(
      network("(float[N,3] x) => (float[N,3] a, float[N,3] b) { " + ramp + "  b = Tanh(x) }"),
      exitingBy(rule, {threshold}, {"a", "b"}));
  const TensorPtr x = floats({9, 0, -INFINITY, 1, 1, 0, 0, 5, 0})->reshaped({3, 3});
  CHECK(ReferenceSession(*model.after).run({{"x", x}}).at("exit_index")->toInts() == Ints{0, 1, 0});
  CHECK(compareModels(*model.before, *model.after, {}, {}, model.report.intendedChanges).failure ==
        "");
}

TEST_CASE("other outputs stay, and get what they need", "[exit]") {
  const Conversion model(ramped(", float[N,16] h4"), exitingBy(ExitRule::Entropy, {9}));
  CHECK_THAT(model.messages(), ContainsSubstring("other outputs need it"));
  Graph& graph = model.after->graph();
  REQUIRE(graph.outputCount() == 3);
  CHECK(graph.outputInfo(0).name == "exit_logits");
  CHECK(graph.outputInfo(2).name == "h4");
  CHECK(compareModels(*model.before, *model.after, {}, {}, model.report.intendedChanges).passed);
}

TEST_CASE("verification knows the exit rule", "[exit]") {
  const Conversion model(ramped(), exitingBy(ExitRule::MaxProbability, {0}));
  const auto& changes = model.report.intendedChanges;
  CHECK(compareModels(*model.before, *model.after, {}, {}, changes).failure == "");

  const Conversion late(ramped(), exitingBy(ExitRule::MaxProbability, {2}));
  CHECK_THAT(compareModels(*model.before, *late.after, {}, {}, changes).failure,
             ContainsSubstring("exit_index"));
  const Conversion swapped(ramped(),
                           exitingBy(ExitRule::MaxProbability, {0}, {"l1", "l3", "l2", "l4"}));
  CHECK_THAT(compareModels(*model.before, *swapped.after, {}, {}, changes).failure,
             ContainsSubstring("exit_logits"));
}

TEST_CASE("a request that cannot be met names its fault", "[exit]") {
  const auto complaint = [](const PassOptions& options) -> std::string {
    try {
      runPasses(*ramped(", float[N,16] h4, int64[N,3] n", "n = Cast<to = 7>(l1)"), options);
    } catch (const UsageError& error) {
      return error.what();
    }
    return "accepted";
  };
  const auto naming = [&](Names ramps) {
    return complaint(exitingBy(ExitRule::Entropy, {0.5}, std::move(ramps)));
  };
  CHECK_THAT(naming({"l1", "L2"}), ContainsSubstring("no output 'L2'"));
  CHECK_THAT(naming({"l1", "l1"}), ContainsSubstring("twice"));
  CHECK_THAT(naming({"l1"}), ContainsSubstring("two or more ramps"));
  CHECK_THAT(naming({"l1", "h4"}), ContainsSubstring("'h4' is float[N, 16]"));
  CHECK_THAT(naming({"l1", "n"}), ContainsSubstring("float logits"));
  CHECK_THAT(naming({}), ContainsSubstring("need --exit-ramps"));
  CHECK_THAT(complaint(exitingBy(ExitRule::Entropy, {1, 2})), ContainsSubstring("2 values for 4"));
  PassOptions options = exitingBy(ExitRule::Entropy, {});
  CHECK_THAT(complaint(options), ContainsSubstring("either --exit-threshold or"));
  options.earlyExit.agreement = 0.9;
  CHECK_THAT(complaint(options), ContainsSubstring("--inputs"));
  options.earlyExit.agreement = 99;
  CHECK_THAT(complaint(options), ContainsSubstring("between 0 and 1"));
}

TEST_CASE("ramps are recognised and suggested", "[exit]") {
  CHECK_THAT(Conversion(ramped(", float[N,16] h4")).messages(),
             ContainsSubstring("--exit-ramps l1,l2,l3,l4"));
  const auto heads = network(R"(
      (float[N,16] x, float[16,16] w_a, float[16,3] w_b, float[16,3] w_c) => (float[N,3] b, float[N,3] c) {
        h = MatMul(x, w_a)  b = MatMul(h, w_b)  c = MatMul(h, w_c) })");
  inferTypes(*heads);
  CHECK(early_exit::likelyExitRamps(*heads).empty());
}

TEST_CASE("chosen thresholds give the reported agreement in the runtime", "[exit]") {
  const Scratch scratch;
  const NamedTensors feed{{"h0", noise({100, 16}, 5)}};
  PassOptions options = exitingBy(GENERATE(ExitRule::Entropy, ExitRule::MaxProbability), {});
  options.sampleFiles = {writeSample(scratch, *feed.at("h0"))};
  options.earlyExit.agreement = 0.8;
  const Conversion model(ramped(), options);
  CHECK_THAT(model.messages(), ContainsSubstring("where the 100 sample rows leave"));

  const auto labels = [](const TensorPtr& logits) {
    const std::vector<double> values = *logits->toDoubles();
    Ints result;
    for (auto row = values.begin(); row != values.end(); row += 3) {
      result.push_back(std::max_element(row, row + 3) - row);
    }
    return result;
  };
  const Ints full = labels(ReferenceSession(*model.before).run(feed).at("l4"));
  const NamedTensors result = ReferenceSession(*model.after).run(feed);
  const Ints early = labels(result.at("exit_logits"));
  const Ints exits = *result.at("exit_index")->toInts();
  double agreed = 0;
  double layersSkipped = 0;
  for (size_t row = 0; row < full.size(); ++row) {
    agreed += full[row] == early[row] ? 1 : 0;
    layersSkipped += static_cast<double>(3 - exits[row]);
  }
  CHECK(agreed >= 80);
  CHECK(layersSkipped > 0);
  CHECK(model.report.figures.at("exit_agreement") == agreed / 100);
  CHECK(std::abs(model.report.figures.at("exit_flops_saved") - (layersSkipped / 400)) < 1e-9);
  // These layers are too small for rows to leave, so the batch goes as deep as its hardest row.
  const auto skippedByAll = static_cast<double>(3 - std::ranges::max(exits));
  CHECK(std::abs(model.report.figures.at("exit_batch_flops_saved") - (skippedByAll / 4)) < 1e-9);
}

TEST_CASE("the search for thresholds comes close to trying them all", "[exit]") {
  using namespace early_exit;
  constexpr size_t kRows = 40;
  const std::vector<double> costs{1, 2, 3, 4};
  const std::vector<double> draws = *noise({6 * kRows}, GENERATE(1, 2, 3, 4, 5, 6))->toDoubles();
  Scores scores(4, std::vector<Score>(kRows, {1, 0}));
  for (size_t i = 0; i < 3 * kRows; ++i) {
    scores[i % 3][i / 3] = {draws[2 * i], draws[2 * i] + draws[(2 * i) + 1] < -0.2 ? 1U : 0U};
  }
  const auto costOf = [&](const std::vector<double>& thresholds) {
    double cost = 0;
    size_t errors = 0;
    for (size_t row = 0; row < kRows; ++row) {
      cost += costs[exitOf(scores, row, thresholds)];
      errors += scores[exitOf(scores, row, thresholds)][row].label;
    }
    return errors <= 4 ? cost : INFINITY;
  };
  double least = INFINITY;
  for (const Score& a : scores[0]) {
    for (const Score& b : scores[1]) {
      for (const Score& c : scores[2]) {
        least = std::min(least, costOf({a.confidence, b.confidence, c.confidence, 0}));
      }
    }
  }
  CHECK(costOf(searchThresholds(scores, costs, 0.9)) <= 1.03 * least);
}

TEST_CASE("FLOPs follow the shapes", "[exit]") {
  const auto flopsOf = [](const std::string& inputs, const std::string& node) {
    const auto model = network("(" + inputs + ") => (float[] y) { y = " + node + " }");
    inferTypes(*model);
    return estimateFlops(model->graph(), 10);
  };
  CHECK(flopsOf("float[N,3,4] a, float[4,5] b", "MatMul(a, b)") == 2 * 10 * 3 * 4 * 5);
  CHECK(flopsOf("float[3,4] a, float[5,4] b", "Gemm<transB = 1>(a, b)") == 2 * 3 * 4 * 5);
  CHECK(flopsOf("float[1,4,5,5] a, float[6,2,3,3] b", "Conv<group = 2>(a, b)") == 2 * 54 * 18);
  CHECK(flopsOf("float[1,4,5,5] a, float[4,2,3,3] b", "ConvTranspose(a, b)") == 2 * 100 * 18);
  CHECK(flopsOf("float[7,3,4] a, float[7,4,5] b",
                R"(Einsum<equation = "...ij,...jk->...ik">(a, b))") == 2 * 7 * 3 * 4 * 5);
  CHECK(flopsOf("float[7,2,3] a, float[1,4,3] b, float[1,4,4] c",
                "RNN<hidden_size = 4>(a, b, c)") == 2 * 14 * 28);
  CHECK(flopsOf("float[N,3] a", "ReduceSum(a)") == 30);
  CHECK(flopsOf("float[N,3] a", "Flatten(a)") == 0);
}

}  // namespace
}  // namespace onnxopt::testing::exits
