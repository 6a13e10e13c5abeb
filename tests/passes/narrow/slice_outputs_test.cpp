#include "passes/narrow/slice_outputs.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/io/save.h"
#include "ir/ops/flops.h"
#include "ir/shape/inference.h"
#include "ir/shape/input_shapes.h"
#include "ir/support/error.h"
#include "passes/framework/reshaping.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

std::unique_ptr<Model> counting() {
  return modelWithGraph(R"(() => (int64[2,3] y) <int64[2,3] k = {0, 1, 2, 3, 4, 5}> {
    y = Identity(k)
  })");
}

std::unique_ptr<Model> decoder() {
  auto model = modelWithGraph(R"((float[N,L,16] x, float[16,1000] w) => (float[N,L,1000] logits) {
    h = Relu(x)
    logits = MatMul(h, w)
  })");
  fillLastInput(*model);
  return model;
}

/// Runs the default passes, and compares with the original as --verify does.
void sliceAndCompare(Model& model, const std::string& name, const std::string& index) {
  const auto original = cloneModel(model);
  const PassReport report = runPasses(model, {.outputSlices = {{name, index}}});
  CHECK(compareModels(*original, model, {}, {}, report.intendedChanges).failure == "");
}

TEST_CASE("an output slice means what it means in NumPy") {
  const auto [index, dims, elements] = GENERATE(table<std::string, Ints, Ints>({
      {":,-1:", {2, 1}, {2, 5}},
      {"1", {3}, {3, 4, 5}},
      {"-1,0", {}, {3}},
      {"[..., 1]", {2}, {1, 4}},
      {"::-1, ::2,", {2, 2}, {3, 5, 0, 2}},
      {":1,2:0:-1", {1, 2}, {2, 1}},
      {"0,...,1:100", {2}, {1, 2}},
      {":", {2, 3}, {0, 1, 2, 3, 4, 5}},
  }));
  INFO(index);
  const auto model = counting();
  runPasses(*model, {.outputSlices = {{"y", index}}});
  const Value* y = model->graph().output(0);
  const TensorPtr& result = (y->isConstant() ? y : y->producer()->input(0))->constant();
  CHECK(result->dims() == dims);
  CHECK(result->toInts() == elements);
  CHECK(constantsOf(*model->graph().outputInfo(0).declared.type.shape) == dims);
}

TEST_CASE("an output slice that does not fit is refused with the output's shape") {
  const auto [index, cause] = GENERATE(table<std::string, std::string>({
      {":,:,0", "has 3 axes"},
      {"2", "axis 0 has no index 2"},
      {":,-4", "axis 1 has no index -4"},
      {":,3:", "nothing of axis 1"},
      {":,-4::-1", "nothing of axis 1"},
      {"::0", "step"},
      {"a:", "'a' is not a whole number"},
      {"99999999999999999999", "is not a whole number"},
      {",0", "empty"},
      {"", "empty"},
      {"1:2:3:4", "start:stop:step"},
      {"...,...", "only once"},
  }));
  const PassOptions options{.outputSlices = {{"y", index}}};
  CHECK_THROWS_AS(runPasses(*counting(), options), UsageError);
  CHECK_THROWS_WITH(runPasses(*counting(), options),
                    ContainsSubstring(cause) && ContainsSubstring("int64[2, 3]"));
}

TEST_CASE("a backward slice that starts before a dynamic axis keeps nothing") {
  const auto [index, size, elements] = GENERATE(table<std::string, int64_t, Ints>({
      {"-5::-1", 3, {}},
      {"-5::-1", 5, {0}},
      {"-2::-2", 6, {4, 2, 0}},
      {"-2:-5:-1", 6, {4, 3, 2}},
      {"-2:1:-1", 6, {4, 3, 2}},
  }));
  INFO(index);
  const auto model = modelWithGraph("(int64[N] x) => (int64[N] y) { y = Abs(x) }");
  runPasses(*model, {.outputSlices = {{"y", index}}});
  const NamedTensors feed{{"x", Tensor::list(identityOf(size))}};
  CHECK(ReferenceSession(*model).run(feed).at("y")->toInts() == elements);
}

TEST_CASE("a slice of an output that is not there suggests a name") {
  CHECK_THROWS_WITH(runPasses(*decoder(), {.outputSlices = {{"logit", "0"}}}),
                    ContainsSubstring("'logits'"));
}

TEST_CASE("a decoder projects only the position that is kept") {
  const auto model = decoder();
  inferTypes(*model);
  const double before = estimateFlops(model->graph());
  const auto typical = decoder();
  assumeEqualNamesAreEqual(*typical);
  inferTypes(*typical);
  CHECK(narrow::outputsWorthSlicing(*typical) == std::vector<std::string>{"logits"});

  sliceAndCompare(*model, "logits", GENERATE(":,-1:", ":,-1"));
  CHECK(estimateFlops(model->graph()) < before / 16);
  CHECK(narrow::outputsWorthSlicing(*model).empty());
  const auto saved = parseModel(serializeModel(*model));
  CHECK(saved->graph().outputInfo(0).name == "logits");
  CHECK(saved->graph().outputInfo(0).declared.type.shape->at(1).name() != "L");
}

TEST_CASE("a sliced output stays whole for its other readers") {
  const auto model = modelWithGraph(R"((float[4,8] x) => (float[4,8] y, float[4,8] z) {
    y = Relu(x)
    z = Neg(y)
  })");
  sliceAndCompare(*model, "y", "0");
  const auto saved = parseModel(serializeModel(*model));
  inferTypes(*saved);
  CHECK(toString(saved->graph().output(0)->type) == "float[8]");
  CHECK(toString(saved->graph().output(1)->type) == "float[4, 8]");
}

}  // namespace
}  // namespace onnxopt::testing
