#include "passes/measure/statistics.h"

#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "ir/shape/inference.h"
#include "passes/measure/sample_set.h"
#include "tests/support/text_models.h"

namespace onnxopt::measure {
namespace {

Value* resultNamed(const Model& model, std::string_view name) {
  Value* found = nullptr;
  forEachNode(model.graph(), [&](const Node& node) {
    if (node.output()->name == name) found = node.output();
  });
  REQUIRE(found != nullptr);
  return found;
}

NamedTensors feedOf(const std::vector<double>& x, bool flag) {
  return {{"x", Tensor::fromDoubles(DType::Float, {2, std::ssize(x) / 2}, x)},
          {"c", Tensor::scalar(DType::Bool, flag ? 1 : 0)}};
}

TEST_CASE("statistics are gathered per channel, in any graph", "[measure]") {
  const std::string body = GENERATE(
      "v = Neg(x)  y = Abs(v)",
      R"(y = If(c) <then_branch = t () => (float[2,N] p) { v = Neg(x)  p = Abs(v) },
                    else_branch = e () => (float[2,N] q) { q = Abs(x) }>)",
      R"(y = Loop(trips, c, x) <body = b (int64 i, bool go, float[2,N] s) => (bool on, float[2,N] p) {
           on = Identity(go)  v = Neg(x)  p = Add(s, v) }>)");
  const auto model = testing::modelWithGraph(
      "(float[2,N] x, bool c) => (float[2,N] y) <int64 trips = {3}> {" + body + "}");
  inferTypes(*model);
  SampleSet samples;
  samples.add(feedOf({1, 3, -8, 2}, true), "two columns");
  samples.add(feedOf({}, true), "no columns");
  samples.add(feedOf({2, 0}, true), "one column");
  Value* v = resultNamed(*model, "v");
  const std::vector<StatisticRequest> requests{{v, Reducer::Peak},
                                               {v, Reducer::Lowest, 0},
                                               {v, Reducer::Highest, 0},
                                               {v, Reducer::Mean, 0},
                                               {v, Reducer::MeanSquare}};
  CHECK(collectStatistics(*model, requests, samples, {}) ==
        std::vector<Statistic>{{8}, {-3, -2}, {-1, 8}, {-2, 2}, {82.0 / 6}});

  samples.add(feedOf({9, HUGE_VAL}, true), "an infinity");
  CHECK(collectStatistics(*model, requests, samples, {}).front() == Statistic{9});

  SampleSet skipping;
  skipping.add(feedOf({}, false), "nothing to see");
  CHECK(collectStatistics(*model, requests, skipping, {}) == std::vector<Statistic>(5));
}

}  // namespace
}  // namespace onnxopt::measure
