#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/invariants.h"
#include "ir/support/error.h"
#include "passes/measure/comparison.h"
#include "passes/surgery/free_dimensions.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using FreedAxes = std::map<std::string, std::vector<surgery::InputAxis>>;

const FreedAxes kHeightAndWidth = {{"height", {{"x", 2}}}, {"width", {{"x", 3}}}};

/// A model as it would be exported for `size`. In `lists` and `body`, {h} and {w} are half of the
/// picture's height and width, as `fine` has them, and {n} is their product.
std::unique_ptr<Model> exportedAt(const Ints& size, const std::string& lists,
                                  const std::string& body) {
  const int64_t h = (size[2] + 1) / 2;
  const int64_t w = (size[3] + 1) / 2;
  const std::string graph = "(float[{b},1,{H},{W}] x) => (y) <float[2,1,1,1] k = {{2, -3}}" +
                            lists + "> {{ fine = Conv<strides = [2, 2]>(x, k) " + body + " }}";
  return modelWithGraph(fmt::format(
      fmt::runtime(graph), fmt::arg("b", size[0]), fmt::arg("H", size[2]), fmt::arg("W", size[3]),
      fmt::arg("h", h), fmt::arg("w", w), fmt::arg("n", h * w), fmt::arg("half_h", h / 2),
      fmt::arg("half_w", w / 2), fmt::arg("triple_h", 3 * h), fmt::arg("triple_w", 3 * w)));
}

/// Frees a model of 16 x 16, which must then give what an export for `size` gives.
void checkFreed(const std::string& lists, const std::string& body,
                const Ints& size = {1, 1, 12, 20}, const FreedAxes& axes = kHeightAndWidth) {
  const auto model = exportedAt({1, 1, 16, 16}, lists, body);
  std::vector<std::string> notes;
  surgery::freeDimensions(*model, axes, notes);
  checkInvariants(*model);
  runPasses(*model, {});
  std::vector<double> pixels(*elementCountOf(size));
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<double>(i * i % 101);
  const NamedTensors feed{{"x", Tensor::fromDoubles(DType::Float, size, pixels)}};
  const auto other = exportedAt(size, lists, body);
  runPasses(*other, {});
  const TensorPtr expected = ReferenceSession(*other).run(feed).at("y");
  const TensorPtr actual = ReferenceSession(*model).run(feed).at("y");
  CHECK(compareTensors(*expected, *actual, {1e-5, 1e-5}).mismatch == "");
}

std::string pictureRefusal(const std::string& lists, const std::string& body) {
  try {
    std::vector<std::string> notes;
    surgery::freeDimensions(*exportedAt({1, 1, 4, 4}, lists, body), kHeightAndWidth, notes);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST_CASE("A freed picture is resized to the feature map that it joins", "[surgery]") {
  const std::string lists =
      ", int64[4] sizes = {{{b}, 2, {h}, {w}}}, int64[3] flat = {{{b}, 2, {n}}}";
  const std::string body = R"(coarse = MaxPool<kernel_shape = [1, 1], strides = [2, 2]>(fine)
    up = Resize(coarse, , , sizes)  both = Add(fine, up)  y = Reshape(both, flat))";
  checkFreed(lists, body, {1, 1, 13, 22});
  checkFreed(lists, body, {1, 1, 10, 16}, {{"height", {{"x", 2}}}});
  checkFreed(lists, body, {3, 1, 13, 22},
             {{"batch", {{"x", 0}}}, {"height", {{"x", 2}}}, {"width", {{"x", 3}}}});
}

TEST_CASE("A Resize of a freed picture that joins nothing keeps its factor or its size",
          "[surgery]") {
  checkFreed(", int64[2] sizes = {{{triple_h}, {triple_w}}}",
             "y = Resize<axes = [2, 3]>(fine, , , sizes)");
  checkFreed(", int64[4] sizes = {{1, 2, 5, 5}}", "y = Resize(fine, , , sizes)");
}

TEST_CASE("The height and width of a freed picture are merged and split again", "[surgery]") {
  checkFreed(", int64[3] flat = {{1, 2, {n}}}, int64[4] grid = {{1, {h}, {w}, -1}}",
             R"(tokens = Reshape(fine, flat)  soft = Softmax(tokens)
                last = Transpose<perm = [0, 2, 1]>(soft)  y = Reshape(last, grid))");
  checkFreed(", int64[6] blocks = {{1, 2, {half_h}, 2, {half_w}, 2}}",
             "split = Reshape(fine, blocks)  y = Transpose<perm = [0, 1, 3, 5, 2, 4]>(split)");
}

TEST_CASE("What covered the old picture covers the new one", "[surgery]") {
  checkFreed(", int64[4] all = {{1, 2, {h}, {w}}}",
             R"(mean = AveragePool<kernel_shape = [{h}, {w}]>(fine)
    wide = Expand(mean, all)  y = Concat<axis = 1>(fine, wide))");
  checkFreed(", int64[1] one = {{1}}, int64[1] end = {{{w}}}, int64[1] last = {{3}}",
             "y = Slice(fine, one, end, last)");
  checkFreed("", "size = Size(fine)  count = Cast<to = 1>(size)  y = Div(fine, count)");
}

TEST_CASE("What is tied to the old size of a picture is named", "[surgery]") {
  const std::array<std::string, 3> cases[] = {
      {", float[2,2] anchors = {{1, 2, 3, 4}}", "y = Add(fine, anchors)", "'anchors'"},
      {", float[4] places = {{1, 2, 3, 4}}, int64[2] flat = {{2, 4}}, int64[1] first = {{0}}",
       "tokens = Reshape(fine, flat)  row = Unsqueeze(places, first)  y = Add(tokens, row)",
       "'places'"},
      {", float[8,1] dense = {{1, 2, 3, 4, 5, 6, 7, 8}}",
       "flat = Flatten(fine)  y = Gemm(flat, dense)", "'dense'"},
      {", int64[1] from = {{0}}, int64[1] to = {{3}}", "y = Slice(x, from, to, to)  z = Neg(fine)",
       "Slice node"},
      {", int64[8] pads = {{0, 0, 1, 1, 0, 0, 1, 1}}", "wide = Pad(fine, pads)  y = Add(wide, x)",
       "fit only at the old size"},
      {", int64[8] pads = {{0, 0, 1, 1, 0, 0, 1, 1}}",
       "wide = Pad(fine, pads)  y = Concat<axis = 1>(wide, x)", "fit only at the old size"},
      {"", "dot = MaxPool<kernel_shape = [1, 1], strides = [2, 2]>(fine)  y = Add(dot, fine)",
       "fit only at the old size"},
  };
  for (const auto& [lists, body, words] : cases)
    CHECK_THAT(pictureRefusal(lists, body), ContainsSubstring(words));
}

TEST_CASE("Verification compares a freed picture with the original at the old size", "[surgery]") {
  std::vector<std::string> notes;
  const auto model = exportedAt({1, 1, 4, 4}, "", "y = Relu(fine)");
  const auto check = surgery::freeDimensions(*model, kHeightAndWidth, notes);
  CHECK(compareModels(*cloneModel(*model), *model, {}, {}, {check}).failure == "");
  const auto wrong = exportedAt({1, 1, 4, 4}, "", "y = Abs(fine)");
  surgery::freeDimensions(*wrong, kHeightAndWidth, notes);
  CHECK_THAT(compareModels(*cloneModel(*wrong), *wrong, {}, {}, {check}).failure,
             ContainsSubstring("'y' differs"));
}

}  // namespace
}  // namespace onnxopt::testing
