#include "passes/surgery/free_dimensions.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ir/invariants.h"
#include "ir/support/error.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

std::shared_ptr<const IntendedChange> freeBatch(Model& model,
                                                const std::vector<surgery::InputAxis>& axes) {
  std::vector<std::string> notes;
  return surgery::freeDimensions(model, {{"batch", axes}}, notes);
}

/// Frees the axes, compares with the original row by row, and returns the first output's type.
std::string freed(const std::string& graph, int opset = 21,
                  const std::vector<surgery::InputAxis>& axes = {{"x", 0}}) {
  const auto model = modelWithGraph(graph, opset);
  const auto check = freeBatch(*model, axes);
  checkInvariants(*model);
  const auto reference = cloneModel(*model);
  runPasses(*model, {});
  const Verdict verdict = compareModels(*reference, *model, {}, {}, {check});
  INFO(verdict.failure);
  REQUIRE(verdict.passed);
  REQUIRE_THAT(verdict.notes.back(), ContainsSubstring("batch=3 was compared"));
  CHECK(freeBatch(*model, axes) == nullptr);
  return toString(model->graph().outputInfo(0).declared.type);
}

std::string refusal(const std::string& graph) {
  try {
    freeBatch(*modelWithGraph(graph), {{"x", 0}});
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST_CASE("A freed batch gets new Reshape targets and a class token per row", "[surgery]") {
  CHECK(freed(R"((float[1,2,3] x) => (float[1,7] y) <int64[2] flat = {1, 6}, float[1,1] t = {5}> {
    rows = Reshape(x, flat)  all = Concat<axis = 1>(t, rows)  y = Softmax(all) })") ==
        "float[batch, 7]");
  CHECK(
      freed(R"((float[2,2,3] x) => (float[2,7] y) <int64[2] flat = {2, -1}, float[2,1] t = {5, 5}> {
    rows = Reshape(x, flat)  y = Concat<axis = 1>(t, rows) })") == "float[batch, 7]");
  CHECK(freed(R"((float[1,2] x) => (float[1,3] y) <float[1,1] t = {5}> {
    y = Concat<axis = 1>(t, x) })",
              7) == "float[batch, 3]");
}

TEST_CASE("A freed model still takes an empty tensor in an opset without allowzero", "[surgery]") {
  const auto model = modelWithGraph(R"((float[2,N,2,4] x) => (float[?,2,4] y)
    <int64[3] merged = {-1, 2, 4}> { y = Reshape(x, merged) })",
                                    12);
  freeBatch(*model, {{"x", 3}});
  runPasses(*model, {});
  const NamedTensors feed{{"x", Tensor::fromDoubles(DType::Float, {2, 0, 2, 8}, {})}};
  CHECK(ReferenceSession(*model).run(feed).at("y")->dims() == Ints{0, 2, 8});
}

TEST_CASE("A single row follows the axis that later nodes need", "[surgery]") {
  // As in torch.nn.MultiheadAttention, it joins the heads first and the tokens later.
  CHECK(freed(R"((float[3,1,4] x) => (float[3,1,4] y)
    <int64[3] heads = {3, 2, 2}, int64[2] flat = {3, 4}, int64[3] back = {3, 1, 4},
     float[2,1,3] bias = {1, 2, 3, 4, 5, 7}, float[4,4] w = {1,2,3,4, 0,1,0,2, 3,0,1,1, 2,2,0,1}> {
    split = Reshape(x, heads)
    q = Transpose<perm = [1, 0, 2]>(split)
    k = Transpose<perm = [1, 2, 0]>(split)
    scores = MatMul(q, k)
    biased = Add(scores, bias)
    weights = Softmax(biased)
    mixed = MatMul(weights, q)
    tokens = Transpose<perm = [1, 0, 2]>(mixed)
    matrix = Reshape(tokens, flat)
    projected = Gemm(matrix, w)
    y = Reshape(projected, back) })",
              21, {{"x", 1}}) == "float[3, batch, 4]");
}

TEST_CASE("Other dimensions stay dynamic beside a freed one", "[surgery]") {
  CHECK(freed(R"((float[1,seq,4] x) => (float[1,seq,4] y)
    <int64[2] flat = {-1, 4}, int64[4] heads = {0, 0, 2, 2}, int64[1] last = {2}> {
    shape = Shape(x)
    matrix = Reshape(x, flat)
    soft = Softmax(matrix)
    back = Reshape(soft, shape)
    split = Reshape(back, heads)
    sum = CumSum(split, last)
    y = Reshape(sum, shape) })") == "float[batch, seq, 4]");
  // Nothing proves that the two lengths are equal, but the rows come first either way.
  CHECK(
      freed(R"((float[1,seq,2] x) => (float[1,2,seq] y) <int64[2] front = {1, 2}, int64 one = {1}> {
    length = Shape<start = 1, end = 2>(x)
    target = Concat<axis = 0>(front, length)
    count = Squeeze(length)
    start = Sub(count, count)
    all = Range(start, count, one)
    once = Unique(all)
    same = Gather<axis = 1>(x, once)
    y = Reshape(same, target) })") == "float[batch, 2, seq]");
}

TEST_CASE("What is computed from the old size keeps its value", "[surgery]") {
  CHECK(freed(R"((float[1,seq] x) => (float[1,seq] y) {
    size = Size(x)  count = Cast<to = 1>(size)  y = Div(x, count) })") == "float[batch, seq]");
}

TEST_CASE("Rows pass through operators that spell out their size", "[surgery]") {
  CHECK(freed(R"((float[1,1,2,2] x) => (float[1,2,4,2] y)
    <int64[4] sizes = {1, 1, 4, 4}, int64[4] wide = {1, 2, 4, 4}, int64[2] from = {0, 1},
     int64[2] to = {1, 3}, int64[2] axes = {0, 3}, float[4] scales = {1, 1, 1, 1}> {
    large = Resize(x, , , sizes)
    same = Resize(large, , scales)
    both = Expand(same, wide)
    y = Slice(both, from, to, axes) })") == "float[batch, 2, 4, 2]");
  CHECK(freed(R"((float[1,4,1] x) => (float[4] y) { y = Squeeze(x) })") == "float[4*batch]");
  CHECK(freed(R"((float[3,1,1] x) => (float[1,1,1] h)
    <float[1,3,1] w = {1, 2, 3}, float[1,3,1] r = {3, 1, 2}, float[1,1,1] start = {0.5}> {
    all, h = GRU<hidden_size = 1>(x, w, r, , , start) })",
              21, {{"x", 1}}) == "float[1, batch, 1]");
  CHECK(freed("(float[2,3] x, float[2,3] m) => (float[2,3] y) { y = Mul(x, m) }", 21,
              {{"x", 0}, {"m", -2}}) == "float[batch, 3]");
}

TEST_CASE("Each row is indexed by itself", "[surgery]") {
  CHECK(freed(R"((float[1,3] x) => (float[1,2,1] y) <int64[1,2] at = {2, 0}> {
    flat = Flatten<axis = 2>(x)  y = Gather(flat, at) })") == "float[batch, 2, 1]");
  CHECK(freed(R"((float[1,3] x) => (float[1,2] y) <int64[1,2,2] at = {0, 2, 0, 1}> {
    y = GatherND(x, at) })") == "float[batch, 2]");
  CHECK(freed(R"((float[3,2] x) => (float[3,2] y)
    <int64[2,1] from = {2, 0}, int64[2,1] to = {0, 1}, float[3,2] base = {1, 1, 2, 2, 3, 3}> {
    picked = GatherND(x, from)  y = ScatterND(base, to, picked) })",
              21, {{"x", 1}}) == "float[3, batch]");
  CHECK(freed(R"((float[1,3] x) => (float[1,2] y) <int64[1,2] at = {2, 0}> {
    y = GatherElements<axis = 1>(x, at) })") == "float[batch, 2]");
}

TEST_CASE("Rows that mix are refused at their node", "[surgery]") {
  const std::pair<std::string, std::string> cases[] = {
      {"(float[1,4] x) => (float[1,1] y) { y = ReduceSum(x) }", "ReduceSum node"},
      {"(float[1,4] x) => (float[1,4] y) { y = Softmax<axis = 0>(x) }", "mixes the rows"},
      {"(float[1,4] x) => (float[1,4] y) <int64[1] i = {0}> { y = Gather(x, i) }", "Gather node"},
      {"(float[1,4] x) => (float[2,4] y) { y = Concat<axis = 0>(x, x) }", "Concat node"},
      {"(float[1,4] x) => (float[1,1] y) { t = Transpose(x)  y = MatMul(x, t) }", "MatMul node"},
      {"(float[1,1] x) => (float[2,1] y) <float[2,1] c = {1, 2}> { y = Add(x, c) }", "Add node"},
      {"(float[2,1] x) => (float[2,1] y) <float[2,1] c = {1, 2}> { y = Add(x, c) }", "reads 'c'"},
      {"(float[2,1] x, float[2,1] m) => (float[2,1] y) { y = Add(x, m) }", "free it too"},
      {"(float[2,3] x) => (float[3,2] y) <int64[2] s = {3, 2}> { y = Reshape(x, s) }", "no axis"},
      {"(float[1,4] x) => (uint8[1,4] y) { y, s, z = DynamicQuantizeLinear(x) }", "not known"},
      {"(float[1,4] x) => (float[1,4] y) { y = RandomNormalLike(x) }", "random"},
      {R"((float[1] x, bool c) => (float[1] y) { y = If(c) <
         then_branch = a () => (float[1] p) { p = Neg(x) },
         else_branch = b () => (float[1] q) { q = Abs(x) }> })",
       "subgraph"},
      {"(float[N,4] x) => (float[N,4] y) { y = Neg(x) }", "dynamic already"},
      {"(float[1,batch] x) => (float[1,batch] y) { y = Neg(x) }", "'batch' already"},
      {"(float x) => (float y) { y = Neg(x) }", "no axis 0"},
  };
  for (const auto& [graph, words] : cases) CHECK_THAT(refusal(graph), ContainsSubstring(words));
}

TEST_CASE("Verification notices rows that depend on each other", "[surgery]") {
  const auto check =
      freeBatch(*modelWithGraph("(float[1,4] x) => (float[1,4] y) { y = Relu(x) }"), {{"x", 0}});
  const auto edited =
      modelWithGraph(R"((float[batch,4] x) => (float[batch,4] y) <int64 first = {0}> {
    positive = Relu(x)  y = CumSum(positive, first) })");
  CHECK_THAT(compareModels(*cloneModel(*edited), *edited, {}, {}, {check}).failure,
             ContainsSubstring("'y' differs"));
}

}  // namespace
}  // namespace onnxopt::testing
