#include "passes/measure/deviation.h"

#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "ir/tensor/movement.h"
#include "tests/support/text_models.h"

namespace onnxopt::measure {
namespace {

using Catch::Approx;

template <typename Element>
TensorPtr matrixOf(int64_t rows, int64_t columns, Element element) {
  std::vector<double> numbers(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) numbers[i] = element(i / columns, i % columns);
  return Tensor::fromDoubles(DType::Float, {rows, columns}, numbers);
}

double errorOf(const TensorPtr& expected, const TensorPtr& actual, OutputKind kind = {}) {
  Deviation deviation(kind);
  deviation.add(*expected, *actual);
  return deviation.error();
}

double signOf(int64_t index) { return index % 2 == 0 ? 1 : -1; }

TEST_CASE("masked elements do not hide the error of the others", "[measure]") {
  const auto logits = [](double size) {
    return matrixOf(2, 8, [&](int64_t row, int64_t i) { return i == row ? -1e4 : size; });
  };
  CHECK(errorOf(logits(1), logits(1.5)) == Approx(0.5));
}

TEST_CASE("large outputs count like any others", "[measure]") {
  const double factor = GENERATE(1.5, 1.0005);
  const auto prices = [](double size) { return matrixOf(2, 8, [&](auto, auto) { return size; }); };
  CHECK(errorOf(prices(1e6), prices(1e6 * factor)) == Approx(factor - 1));
}

TEST_CASE("logits are centred", "[measure]") {
  const auto logits = [](double spread) {
    return matrixOf(2, 8, [&](int64_t, int64_t i) { return -100 + (spread * signOf(i)); });
  };
  CHECK(errorOf(logits(1), logits(1.5)) < 0.01);
  CHECK(errorOf(logits(1), logits(1.5), {.holdsLogits = true}) == Approx(0.5));
}

TEST_CASE("boxes do not drown the scores beside them, along either axis", "[measure]") {
  const Ints order = GENERATE(Ints{0, 1}, Ints{1, 0});
  const auto detections = [&](double score) {
    return transposed(matrixOf(20, 6, [&](int64_t, int64_t i) { return i < 5 ? 300 : score; }),
                      order);
  };
  CHECK(errorOf(detections(0.5), detections(0.25)) == Approx(0.5));
  CHECK(errorOf(detections(0.5), detections(0.25), {.isCache = true}) < 0.001);
}

TEST_CASE("small probabilities and dead channels are no parts of their own", "[measure]") {
  const auto probabilities = [](double small) {
    return matrixOf(20, 2, [&](int64_t, int64_t i) { return i == 0 ? 1 - small : small; });
  };
  CHECK(errorOf(probabilities(1e-3), probabilities(2e-3)) < 0.002);
  const auto features = [](double dead) {
    return matrixOf(20, 32, [&](int64_t, int64_t i) { return i == 0 ? dead : signOf(i); });
  };
  CHECK(errorOf(features(1e-9), features(0)) < 1e-6);
}

TEST_CASE("a selection may come in any order, and what it lacks is a share", "[measure]") {
  const auto items = matrixOf(10, 10, [](int64_t row, int64_t i) { return row == i ? 1 : 0; });
  const TensorPtr reordered = gathered(items, 0, Ints{1, 0, 2, 3, 4, 5, 6, 7, 9, 8});
  CHECK(errorOf(items, reordered) > 0.5);
  CHECK(errorOf(items, reordered, {.selectionAxis = 0}) == 0);
  CHECK(errorOf(items, sliced(reordered, 0, 1, 10), {.selectionAxis = 0}) == Approx(0.1));
  CHECK(std::isinf(errorOf(items, sliced(items, 1, 1, 10), {.selectionAxis = 0})));
}

TEST_CASE("a NaN on one side is an infinite error, and labels differ by a share", "[measure]") {
  const auto filled = [](double x) { return matrixOf(1, 2, [&](auto, auto) { return x; }); };
  CHECK(std::isinf(errorOf(filled(1), filled(std::nan("")))));
  CHECK(errorOf(filled(std::nan("")), filled(std::nan(""))) == 0);
  CHECK(errorOf(Tensor::list(Ints{1, 2, 3, 4}), Tensor::list(Ints{1, 2, 3, 900})) == 0.25);
  CHECK(errorOf(Tensor::fromStrings({2}, {"a", "b"}), Tensor::fromStrings({2}, {"a", "c"})) == 0.5);
}

TEST_CASE("the graph shows which outputs are logits or selections", "[measure]") {
  const auto kinds = outputKindsOf(*testing::modelWithGraph(R"(
      (float[B,50,8] x, float[8,8] w, float[B,50,4] boxes, float[B,1,50] scores)
      => (head, features, best, found, sound)
      <int64[1] k = {5}, float bias = {1}, int64 most = {9}> {
        h = MatMul(x, w)  head = Add(h, bias)  features = Tanh(h)
        best, places = TopK<axis = 1>(h, k)
        found = NonMaxSuppression(boxes, scores, most)
        f = Cast<to = 1>(found)  t = Transpose(f)  sound = MatMul(f, t) })"));
  CHECK(kinds.at("head").holdsLogits);
  CHECK_FALSE(kinds.at("features").holdsLogits);
  CHECK(kinds.at("best").selectionAxis == 1);
  CHECK(kinds.at("found").selectionAxis == 0);
  CHECK_FALSE(kinds.at("features").selectionAxis);
  CHECK_FALSE(kinds.at("sound").selectionAxis);
}

}  // namespace
}  // namespace onnxopt::measure
