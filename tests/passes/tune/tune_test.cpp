#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include "ir/shape/inference.h"
#include "passes/tune/candidates.h"
#include "passes/tune/timer.h"
#include "tests/support/exit_networks.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using tune::Flags;

std::vector<Flags> flagsOf(const std::vector<tune::Step>& steps) {
  std::vector<Flags> flags(steps.size());
  std::ranges::transform(steps, flags.begin(), &tune::Step::flags);
  return flags;
}

TEST_CASE("a gain counts only if most rounds show it", "[tune]") {
  const std::vector<double> steady(8, 1.0);
  CHECK(tune::speedFrom(steady, std::vector(8, 0.9), 1).isGain());
  CHECK(tune::speedFrom(steady, std::vector(8, 1.1), 1).isLoss());
  CHECK_FALSE(tune::speedFrom(steady, std::vector(8, 0.99), 1).isGain());
  const tune::Speed erratic =
      tune::speedFrom(steady, std::vector{0.5, 1.2, 0.5, 0.5, 1.2, 0.5, 1.2, 0.5}, 1);
  CHECK(erratic.speedup == 2);
  CHECK_FALSE(erratic.isGain());
}

TEST_CASE("a loss on long requests outweighs a gain on short ones", "[tune]") {
  const tune::Speed speed =
      tune::speedFrom(std::vector{1.0, 99.0, 1.0, 99.0}, std::vector{0.5, 124.5, 0.5, 124.5}, 2);
  CHECK(speed.speedup == Catch::Approx(0.8));
  CHECK(speed.latencySeconds == 62.5);
}

TEST_CASE("the mask is tried only with samples, and no option of the user's is replaced",
          "[tune]") {
  const auto model = modelWithGraph(R"((int64[B,S] ids, int64[B,S] attention_mask,
      float[20,4] table) => (float[B,S,4] y) { y = Gather(table, ids) })");
  fillLastInput(*model);
  inferTypes(*model);
  const Flags padding = {{"padding-mask", {"attention_mask"}}, {"padding-density", {"1"}}};
  const Flags opset = {{"opset", {"23"}}};
  const auto stepsWith = [&](const OptimizeOptions& given) {
    return flagsOf(tune::structuralSteps(*model, given));
  };
  CHECK(stepsWith({}) == std::vector{opset});
  CHECK(stepsWith({.passes = {.sampleFiles = {"a.npz"}}}) == std::vector{padding, opset});
  CHECK(stepsWith({.opset = 21, .passes = {.sampleFiles = {"a.npz"}, .padding = {.padId = 0}}})
            .empty());
  CHECK(
      stepsWith({.opset = 21, .passes = {.skip = {"eliminate-padding"}, .sampleFiles = {"a.npz"}}})
          .empty());
}

TEST_CASE("the rules that tune turns on and off are the registry's", "[tune]") {
  const std::vector<std::string> optional = tune::optionalRules({.skip = {"fuse-swish"}});
  CHECK(std::ranges::count(optional, "conv-in-two-dimensions") == 1);
  CHECK(std::ranges::count(optional, "fuse-swish") == 0);
  CHECK(std::ranges::count(optional, "fuse-gelu") == 0);

  tune::Counts counts = {{"attentions_by_row", 1}};
  for (const CatalogueEntry& pass : passCatalogue()) {
    for (const CatalogueEntry& rule : pass.rules) counts[rule.name] = 1;
  }
  const std::vector<tune::Step> omissions = tune::omissionSteps(counts);
  CHECK(omissions.size() == 7);
  for (const tune::Step& step : omissions)
    CHECK_NOTHROW(checkPassNames({.skip = step.flags.at("skip-passes")}));
  CHECK(tune::omissionSteps({}).empty());
}

TEST_CASE("only the sizes that all samples share are worth fixing", "[tune]") {
  const auto model = modelWithGraph(
      "(float[B,S] x, float[?] b) => (float[B,S] y, float[?] c) { y = Neg(x)  c = Neg(b) }");
  inferTypes(*model);
  measure::SampleSet samples;
  for (const int64_t length : {3, 5})
    samples.add({{"x", exits::noise({2, length}, 0)}, {"b", exits::noise({7}, 0)}}, "");
  const std::vector<tune::Step> steps = tune::interfaceSteps(*model, {}, samples);
  REQUIRE(flagsOf(steps) == std::vector<Flags>{{{"set-dim", {"B=2"}}, {"input-shape", {"b=7"}}}});
  CHECK_FALSE(steps.front().consequence.empty());
}

TEST_CASE("lower precision needs a bound, and something to judge it on", "[tune]") {
  const auto stepsWith = [](const PassOptions& given, bool holdsOut = false) {
    return flagsOf(tune::precisionSteps(given, {}, holdsOut));
  };
  CHECK(stepsWith({.sampleFiles = {"a.npz"}}).empty());
  CHECK(stepsWith({.precision = {.maxError = 0.1}}).empty());
  CHECK(stepsWith({.precision = {.metric = {"score"}}}) ==
        std::vector<Flags>{{{"precision", {"int8"}}}});
  CHECK(stepsWith({.sampleFiles = {"a.npz"}, .precision = {.maxError = 0.1}}, true) ==
        std::vector<Flags>{{{"precision", {"int8"}}, {"hold-out", {"4"}}}});
}

TEST_CASE("int4 is tried for single tokens, in an opset that has it", "[tune]") {
  const PassOptions given{.sampleFiles = {"a.npz"}, .precision = {.maxError = 0.1}};
  measure::SampleSet samples;
  samples.add({{"ids", Tensor::fromInts(DType::Int64, {1, 1}, Ints{5})}}, "");
  CHECK(flagsOf(tune::precisionSteps(given, samples, false, 21)).back() ==
        Flags{{"precision", {"int4"}}});
  CHECK(flagsOf(tune::precisionSteps(given, samples, false, 18)).back() ==
        Flags{{"precision", {"int4"}}, {"opset", {"23"}}});
}

TEST_CASE("a candidate that misses the bound on unseen samples aims lower", "[tune]") {
  const PassOptions given{.earlyExit = {.agreement = 0.9}, .precision = {.maxError = 0.1}};
  CHECK(tune::tightened({}, given, given, {.error = 0.17}) == Flags{{"max-error", {"0.05"}}});
  CHECK(tune::tightened({}, given, given, {.exitsTooEarly = true}) ==
        Flags{{"exit-agreement", {"0.95"}}});
  CHECK_FALSE(tune::tightened({}, given, given, {.error = HUGE_VAL}));
}

}  // namespace
}  // namespace onnxopt::testing
