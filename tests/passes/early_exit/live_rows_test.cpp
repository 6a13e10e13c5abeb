// Rows that leave the batch. The thresholds t1, t2, ... have one value per row, so a test decides
// where each row leaves.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "passes/early_exit/branches.h"
#include "tests/support/exit_networks.h"
#include "tests/support/reference_session.h"

namespace onnxopt::testing::exits {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int64_t kWidth = 64;
constexpr int64_t kLength = 5;

const std::string kDense = "m# = MatMul(h@, w_layer#)  a# = Tanh(m#)  ";
const std::string kJudged =
    "c# = ReduceMean<axes = [1], keepdims = 0>(h#)  l# = MatMul(c#, w_ramp#)"
    "p# = Softmax<axis = 1>(l#)  top# = ReduceMax<axes = [1]>(p#)  s# = Greater(top#, t#)"
    "d# = Or(d@, s#)  ";
const std::string kSelected = "h# = Identity(a#)  " + kJudged + "r# = Where(d@, r@, l#)  ";
const std::string kGated =
    "n# = Not(d@)  f# = Cast<to = 1>(n#)  g# = Unsqueeze(f#, two)  h# = Mul(g#, a#)  " + kJudged +
    "r# = Add(r@, l#)  ";

/// Three layers on [rows, positions, width]. `layer` makes a# of h@, and may read `bias`.
/// The output `joined` shows that each row has a threshold of its own.
std::unique_ptr<Model> stackOf(const std::string& layer, const std::string& rows = "N",
                               const std::string& biasRows = "N") {
  return network(
      "(" + repeat("float[" + rows + ",1] t#, float[64,64] w_layer#, float[64,3] w_ramp#,", 1, 3) +
      "float[" + rows + ",S,64] x, float[" + biasRows + ",S,1] bias) => (float[" + rows +
      ",3] r3, float[?,67] joined) <bool[1,1] d0 = {0}, float r0 = {0}, int64 first = {0}, "
      "int64[1] two = {2},"
      "int64[2] flat = {-1, 64}, int64[3] filled = {0, 0, -1}> { h0 = Reshape(x, filled)"
      "mean = ReduceMean<axes = [1], keepdims = 0>(x)  joined = Concat<axis = 1>(mean, t1, t2, "
      "t3)" +
      repeat(layer, 1, 3) + "}");
}

/// Row i is sure at ramp exits[i] and at no other.
NamedTensors rowsLeavingAt(const Ints& exits) {
  const int64_t rows = std::ssize(exits);
  NamedTensors feed{{"x", noise({rows, kLength, kWidth}, 7)},
                    {"bias", noise({rows, kLength, 1}, 8)}};
  for (int ramp = 1; ramp <= 3; ++ramp) {
    std::vector<double> thresholds;
    for (const int64_t exit : exits) thresholds.push_back(exit == ramp ? 0 : 2);
    feed["t" + std::to_string(ramp)] = floats(thresholds)->reshaped({rows, 1});
  }
  return feed;
}

/// For each branch in turn, the elements that its last Tanh computes, in units of `unit`.
Ints workIn(const Model& model, const NamedTensors& feed, int64_t unit = kLength * kWidth) {
  const std::unique_ptr<Model> probed = cloneModel(model);
  std::vector<std::string> names;
  for (Node& node : probed->graph().nodes()) {
    if (!node.is(Op::If) || !early_exit::isExitBranch(*node.subgraph("then_branch"))) continue;
    for (Graph* branch : node.subgraphs()) {
      Value* measured = probed->addConstant(Tensor::fromInts(DType::Float, {0}, Ints{}));
      for (const Node& inner : branch->nodes()) {
        if (inner.is(Op::Tanh)) measured = inner.output();
      }
      branch->addOutput(branch->addNode(Op::Size, {measured}).output(), {});
    }
    names.push_back("work" + std::to_string(names.size()));
    probed->graph().addOutput(node.addOutput(), {names.back(), {.type = {DType::Int64}}});
  }
  const NamedTensors outputs = ReferenceSession(*probed).run(feed);
  Ints work;
  for (const std::string& name : names) work.push_back(outputs.at(name)->toInts()->at(0) / unit);
  return work;
}

void requireWork(const Conversion& model, const Ints& exits, const Ints& rowsInBranches) {
  CAPTURE(exits, model.messages());
  model.compare(rowsLeavingAt(exits));
  CHECK(workIn(*model.after, rowsLeavingAt(exits)) == rowsInBranches);
}

TEST_CASE("a layer runs on the rows that have not left", "[exit]") {
  const std::string layer = GENERATE(
      kDense, "b# = Add(h@, bias)  m# = MatMul(b#, w_layer#)  a# = Tanh(m#)  ",
      // The rows merge with the positions, and a shape is read on the way back.
      "x# = Reshape(h@, flat)  m# = Gemm(x#, w_layer#)  e# = Tanh(m#)  z# = Shape(h@)"
      "a# = Reshape(e#, z#)  ",
      "k# = Transpose<perm = [0, 2, 1]>(h@)  q# = MatMul(h@, k#)  u# = Add(q#, bias)"
      "v# = Softmax(u#)  o# = MatMul(v#, h@)  m# = MatMul(o#, w_layer#)  a# = Tanh(m#)  ",
      // The size of the whole batch is data here.
      "m# = MatMul(h@, w_layer#)  z# = Shape(m#)  y# = Gather(z#, first)  n_# = Cast<to = 1>(y#)"
      "e# = Div(m#, n_#)  a# = Tanh(e#)  ");
  CAPTURE(layer);
  PassOptions options = earlyExitOptions();
  if (GENERATE(false, true)) options.passes = {"fold-constants", "early-exit"};
  const Conversion model(stackOf(layer + GENERATE(kSelected, kGated)), options);
  requireWork(model, {1, 3, 2, 1, 3}, {3, 2});
  requireWork(model, {2, 1, 1}, {1, 0});
  requireWork(model, {3}, {1, 1});
  CHECK(model.report.figures.at("exit_live_row_share") > 0.5);
}

TEST_CASE("a fixed batch loses its rows too", "[exit]") {
  const std::string layer =
      "x# = Reshape(h@, flat)  m# = Gemm(x#, w_layer#)  e# = Tanh(m#)"
      "z# = Constant<value_ints = [4, -1, 64]>()  a# = Reshape(e#, z#)  ";
  requireWork(Conversion(stackOf(layer + kSelected, "4", "4")), {3, 1, 2, 2}, {3, 1});
}

TEST_CASE("an operand may have its rows merged with other axes", "[exit]") {
  const Conversion model(stackOf(
      "x# = Reshape(h@, flat)  u# = Transpose<perm = [1, 0, 2]>(h0)  v# = Reshape(u#, flat)"
      "i# = Sigmoid(v#)  y# = Shape(u#)  j# = Reshape(i#, y#)  k# = Transpose<perm = [1, 0, 2]>(j#)"
      "o# = Reshape(h0, flat)  b# = Add(x#, o#)  m# = Gemm(b#, w_layer#)  e# = Tanh(m#)"
      "z# = Shape(h0)  q# = Reshape(e#, z#)  a# = Add(q#, k#)" +
      kSelected));
  requireWork(model, {1, 3, 2}, {2, 1});
}

TEST_CASE("an operand that may have one row for all is not gathered past its end", "[exit]") {
  const Conversion model(stackOf(
      "b# = Add(h@, bias)  m# = MatMul(b#, w_layer#)  a# = Tanh(m#)" + kSelected, "N", "M"));
  requireWork(model, {1, 3, 2}, {2, 1});
  NamedTensors feed = rowsLeavingAt({1, 3, 2});
  feed["bias"] = noise({1, kLength, 1}, 8);
  model.compare(feed);
}

TEST_CASE("a closed gate does not pass on the NaN of another row", "[exit]") {
  NamedTensors feed = rowsLeavingAt({3, 1});
  std::vector<double> rows = *feed["x"]->toDoubles();
  rows[0] = std::nan("");
  feed["x"] = floats(rows)->reshaped({2, kLength, kWidth});
  CHECK(Conversion(stackOf(kDense + kGated)).compare(feed) == 2);
}

TEST_CASE("an operator that mixes rows keeps them all, and is named", "[exit]") {
  const std::string mixing =
      GENERATE("[mixer] e# = Softmax<axis = 0>(m#)  ", "[mixer] e# = CumSum(m#, first)  ",
               "[mixer] o# = ReduceMean<axes = [0]>(m#)  e# = Sub(m#, o#)  ");
  const Conversion model(
      stackOf("a_# = Tanh(h@)  m# = MatMul(a_#, w_layer#)" + mixing + "a# = Neg(e#)" + kSelected));
  requireWork(model, {1, 3, 2}, {3, 3});
  CHECK_THAT(model.messages(), ContainsSubstring("'mixer' is not known to treat each row alone"));
}

TEST_CASE("flags that change rows on their way to a select keep all rows", "[exit]") {
  const Conversion model(network(R"(
      (float[4,512] x, bool[4] done, float[512,512] w_a) => (float[4,512] y)
          <int64[2] square = {2, 2}, int64[2] column = {4, 1}> {
        a = Reshape(done, square)  b = Transpose(a)  c = Reshape(b, column)
        m = MatMul(x, w_a)  y = Where(c, x, m) })"));
  CHECK(model.compare({{"x", noise({4, 512}, 1)},
                       {"done", Tensor::fromInts(DType::Bool, {4}, Ints{0, 1, 0, 0})}}) == 1);
  CHECK(countOf(*model.after, Op::NonZero) == 0);
}

TEST_CASE("rows stay in the batch if asked to", "[exit]") {
  PassOptions options = earlyExitOptions();
  options.skip = {"drop-finished-rows"};
  requireWork(Conversion(stackOf(kDense + kSelected), options), {1, 3, 2}, {3, 3});
}

TEST_CASE("a padded batch pays for the real tokens of its live rows", "[exit][padding]") {
  const std::string layer =
      "k# = Transpose<perm = [0, 2, 1]>(h@)  q# = MatMul(h@, k#)  u# = Where(visible, q#, low)"
      "v# = Softmax(u#)  o# = MatMul(v#, h@)  m# = MatMul(o#, w_layer#)  h# = Tanh(m#)"
      "c# = Gather<axis = 1>(h#, first)  l# = MatMul(c#, w_ramp#)  p# = Softmax(l#)"
      "top# = ReduceMax<axes = [1]>(p#)  s# = Greater(top#, t#)  d# = Or(d@, s#)"
      "r# = Where(d@, r@, l#)";
  const auto build = [&] {
    return network(
        "(" + repeat("float[N,1] t#, float[64,64] w_layer#, float[64,3] w_ramp#,", 1, 3) +
        R"(int64[N,S] ids, int64[N,S] mask, float[9,64] w_words) => (float[N,3] r3, float[N,?] joined)
        <bool d0 = {0}, float r0 = {0}, float low = {-1e9}, int64 first = {0}, int64[1] one = {1}> {
          h0 = Gather(w_words, ids)  real = Cast<to = 9>(mask)  visible = Unsqueeze(real, one)
          numbers = Cast<to = 1>(ids)  top = ReduceMax<axes = [1]>(numbers)
          joined = Concat<axis = 1>(top, t1, t2, t3))" +
        repeat(layer, 1, 3) + "}");
  };
  PassOptions options = earlyExitOptions();
  options.passes = {"mark-padding", "default", "early-exit"};
  options.padding = {.mask = "mask", .density = 1};
  const bool narrows = GENERATE(false, true);
  if (!narrows) options.skip = {"narrow"};
  const std::unique_ptr<Model> model = build();
  runPasses(*model, options);
  CHECK(countOf(*model, Op::Loop) == (narrows ? 2 : 3));

  NamedTensors feed = rowsLeavingAt({1, 3, 2});
  feed.erase("x");
  feed.erase("bias");
  feed["ids"] = Tensor::fromInts(DType::Int64, {3, 4}, Ints{1, 2, 3, 4, 5, 6, 0, 0, 7, 8, 1, 0});
  feed["mask"] = Tensor::fromInts(DType::Int64, {3, 4}, Ints{1, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0});
  const auto saved = parseModel(serializeModel(*model));
  const std::vector<double> expected = *ReferenceSession(*build()).run(feed).at("r3")->toDoubles();
  const std::vector<double> actual = *ReferenceSession(*saved).run(feed).at("r3")->toDoubles();
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) CHECK(std::abs(actual[i] - expected[i]) < 1e-3);
  // The real tokens and the stand-in. Narrowed, the last layer has one token for each row.
  CHECK(workIn(*saved, feed, kWidth) == Ints{2 + 3 + 1, narrows ? 1 : 2 + 1});
}

}  // namespace
}  // namespace onnxopt::testing::exits
