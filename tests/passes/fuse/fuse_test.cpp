// What the text tests of the fuse pass cannot say: missing data, names, and large weights.

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "ir/invariants.h"
#include "ir/io/load.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/affine.h"
#include "passes/pipeline/registry.h"

namespace onnxopt {
namespace {

using namespace fuse;

std::unique_ptr<Model> parse(const std::string& text) {
  return parseModelText(R"(<ir_version: 8, opset_import: ["" : 17]>)" + text);
}

/// Takes the data from each constant of rank 2 and up.
void loseWeights(Model& model) {
  for (Value* constant : model.constants()) {
    const Tensor& tensor = *constant->constant();
    if (tensor.rank() < 2) continue;
    constant->replaceAllUsesWith(model.addConstant(
        std::make_shared<const Tensor>(tensor.dtype(), tensor.dims(), Tensor::Missing{})));
  }
}

PassReport fuse(Model& model) {
  PassReport report = runPasses(model, {.passes = {"fuse"}});
  checkInvariants(model);
  return report;
}

std::vector<Op> operatorsOf(const Model& model) {
  std::vector<Op> operators;
  for (const Node& node : model.graph().nodes()) operators.push_back(node.op());
  return operators;
}

TEST_CASE("rules that need the weights say that they are missing", "[fuse]") {
  const auto model = parse(R"(
    g (float[N,1,1] x) => (float[N,1,1] y, float[N,1,1] a, float[N,1,1] b, float[N,1,1] c)
      <float[1,1,1] w = {2}, float[1] s = {4}, float[1,1] u = {1}, float[1,1] v = {3}> {
      p = Conv(x, w)
      y = BatchNormalization(p, s, s, s, s)
      a = MatMul(y, u)
      b = MatMul(y, v)
      c = MatMul(y, v)
    })");
  loseWeights(*model);
  const std::vector<Op> before = operatorsOf(*model);
  const PassReport report = fuse(*model);
  CHECK(operatorsOf(*model) == before);
  CHECK(report.skipped.at(std::string(kSkippedForMissingData)) == 4);
}

TEST_CASE("biases, padding and Gemm's factor are fused without the weights", "[fuse]") {
  const auto model = parse(R"(
    g (float[N,1,2] x) => (float[N,1] y)
      <int64[6] pads = {0, 0, 1, 0, 0, 0}, float[1,1,2] w = {1, 2}, float s = {3}, float[2,1] u = {1, 2}> {
      p = Pad(x, pads)
      c = Conv(p, w)
      d = Add(c, s)
      f = Flatten(d)
      m = MatMul(f, u)
      b = Add(m, s)
      y = Mul(b, s)
    })");
  loseWeights(*model);
  fuse(*model);
  CHECK(operatorsOf(*model) == std::vector{Op::Conv, Op::Flatten, Op::Gemm});
}

TEST_CASE("the nodes that a factor passes keep their names, as do the weights", "[fuse]") {
  const auto model = parse(R"(
    g (float[N,1,2] x) => (float[N,2,1] y) <float[1,1,1] w = {2}, float s = {3}> {
      c = Conv(x, w)
      t = Transpose<perm = [0, 2, 1]>(c)
      y = Mul(t, s)
    })");
  for (Node& node : model->graph().nodes()) node.name = nameOf(node.op());
  fuse(*model);
  REQUIRE(operatorsOf(*model) == std::vector{Op::Conv, Op::Transpose});
  for (const Node& node : model->graph().nodes()) CHECK(node.name == nameOf(node.op()));
  CHECK(model->graph().firstNode()->input(1)->name == "w");
}

TEST_CASE("a run of factors is merged before the weights change", "[fuse]") {
  // The first factor alone would make the weight too large to fold.
  const auto model = parse(R"(
    g (float[N,1] x) => (float[N,1] y) <float[1,1] w = {8192}, float s = {4096}> {
      p = MatMul(x, w)
      q = Mul(p, s)
      y = Div(q, s)
    })");
  fuse(*model);
  REQUIRE(operatorsOf(*model) == std::vector{Op::MatMul});
  CHECK(model->graph().firstNode()->input(1)->constant()->uniformValue() == 8192);
}

TEST_CASE("a large weight is not rewritten for each step of a long run", "[fuse]") {
  const bool runComesFirst = GENERATE(false, true);
  const int pairs = GENERATE(4, 100);
  CAPTURE(runComesFirst, pairs);
  std::string body = runComesFirst ? "v0 = Relu(x)" : "v0 = Conv(x, w)";
  for (int i = 0; i < pairs; ++i) {
    body += fmt::format(" m{0} = Mul(v{0}, s) v{1} = Add(m{0}, t)", i, i + 1);
  }
  body += runComesFirst ? fmt::format(" y = Conv(v{}, w)", pairs)
                        : fmt::format(" y = Relu(v{})", pairs);
  const auto model = parse(R"(g (float[N,256,1] x) => (float[N,256,1] y)
      <float[1] w = {1}, float s = {1.01}, float t = {0.1}> {)" +
                           body + "}");
  const TensorPtr weights =
      Tensor::fromDoubles(DType::Float, {256, 256, 1}, std::vector(size_t{256} * 256, 1.0));
  const auto convolution = [&]() -> Node& {
    return runComesFirst ? *model->graph().lastNode() : *model->graph().firstNode();
  };
  convolution().setInput(1, model->addConstant(weights));

  fuse(*model);
  if (pairs == 4) {
    CHECK(model->graph().nodeCount() == 2);
  } else {
    CHECK(convolution().input(1)->constant() == weights);
  }
}

TEST_CASE("channels stay aligned across the chunks of a large tensor", "[fuse]") {
  constexpr size_t kRun = 7001;
  std::vector<double> elements(5 * 3 * kRun);
  std::iota(elements.begin(), elements.end(), 1);
  Affine affine{.scale = {2, -3, 5}, .axesAfter = 1};
  const bool shifts = GENERATE(false, true);
  CAPTURE(shifts);
  if (shifts) affine.shift = {1, 0, -1};
  const TensorPtr result =
      mapped(*Tensor::fromDoubles(DType::Float, {5, 3, kRun}, elements), affine);
  for (size_t i = 0; i < elements.size(); ++i) {
    const size_t channel = i / kRun % 3;
    elements[i] = (elements[i] * affine.scale[channel]) + (shifts ? affine.shift[channel] : 0);
  }
  REQUIRE(result != nullptr);
  CHECK(sameContents(*result, *Tensor::fromDoubles(DType::Float, {5, 3, kRun}, elements)));
}

// Not a text test, as the parser cannot read the subnormal number that results.
TEST_CASE("a channel that has faded away does not keep its BatchNormalization", "[fuse]") {
  const auto model = parseModelText(R"(<ir_version: 8, opset_import: ["" : 17]>
      g (float[N,1,3] x) => (float[N,2,3] y)
      <float[2,1,1] w = {1e-30, 2}, float[2] s = {1e-10, 1}, float[2] v = {1, 1}> {
        c = Conv(x, w)  y = BatchNormalization(c, s, v, v, v)
      })");
  runPasses(*model, {});
  CHECK(model->graph().nodeCount() == 1);
}

}  // namespace
}  // namespace onnxopt
