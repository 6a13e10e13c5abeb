#include "passes/measure/comparison.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

TEST_CASE("fused attention takes one row of queries against several of the mask") {
  const auto model =
      modelWithGraph(R"((float[N,1,2,2] x, float[M,1,2,2] mask) => (float[?,1,2,2] y) {
    keys = Transpose<perm = [0, 1, 3, 2]>(x)
    scores = MatMul(x, keys)
    masked = Add(scores, mask)
    weights = Softmax(masked)
    y = MatMul(weights, x) })",
                     23);
  const std::vector<double> numbers{0, -1, 2, 0, 1, 0, -2, 1};
  const NamedTensors feed{
      {"x", Tensor::fromDoubles(DType::Float, {1, 1, 2, 2}, std::span(numbers).first(4))},
      {"mask", Tensor::fromDoubles(DType::Float, {2, 1, 2, 2}, numbers)}};
  const TensorPtr expected = ReferenceSession(*model).run(feed).at("y");
  runPasses(*model, {});
  CHECK(anyNode(model->graph(), [](const Node& node) { return node.is(Op::Attention); }));
  const TensorPtr actual = ReferenceSession(*model).run(feed).at("y");
  CHECK(compareTensors(*expected, *actual, {1e-5, 1e-6}).mismatch == "");
}

}  // namespace
}  // namespace onnxopt::testing
