// Models that choose among their ramps already. The thresholds t1, t2, ... are inputs with one
// value per row, so a test decides where each row leaves.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "ir/io/load.h"
#include "ir/io/save.h"
#include "passes/early_exit/implication_tree.h"
#include "tests/support/exit_networks.h"
#include "tests/support/reference_session.h"

namespace onnxopt::testing::exits {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kLayer = "m# = MatMul(h@, w_layer#)  h# = Tanh(m#)  ";
const std::string kRamp = "l# = MatMul(h#, w_ramp#)  ";
const std::string kVerdict =
    "p# = Softmax<axis = 1>(l#)  top# = ReduceMax<axes = [1]>(p#)  s# = Greater(top#, t#)  ";
const std::string kRunningSelect = "d1 = Identity(s1)  r1 = Identity(l1)" +
                                   repeat("r# = Where(d@, r@, l#)  d# = Or(d@, s#)", 2, 3) +
                                   "y = Where(d3, r3, l4)";

/// A perceptron with ramps l1, l2, ... and verdicts s1, s2, ..., followed by `choice`.
std::unique_ptr<Model> perceptron(const std::string& choice, const std::string& outputs = "",
                                  const std::string& layer = kLayer, int layers = 4) {
  return network(
      "(" + repeat("float[N,1] t#, float[16,16] w_layer#, float[16,3] w_ramp#,", 1, layers) +
      "float[N,16] h0) => (float[N,3] y" + outputs +
      ") <float one = {1}, float zero = {0}, int64[1] last = {1}, int64 i1 = {1}, int64 i2 = {2},"
      "int64 i3 = {3}, int64 i4 = {4}> {" +
      repeat(layer + kRamp + kVerdict, 1, layers) + choice + "}");
}

/// Row i is sure at ramp exits[i] and at no other.
NamedTensors leavingAt(const Ints& exits, int layers = 4) {
  NamedTensors feed{{"h0", noise({std::ssize(exits), 16}, 7)}};
  for (int ramp = 1; ramp <= layers; ++ramp) {
    std::vector<double> thresholds;
    for (const int64_t exit : exits) thresholds.push_back(exit == ramp ? 0 : 2);
    feed["t" + std::to_string(ramp)] = floats(thresholds)->reshaped({std::ssize(exits), 1});
  }
  return feed;
}

void checkFourLayers(const Conversion& model) {
  CHECK(model.branches() == 3);
  CHECK(model.compare(leavingAt({1})) == 0);
  CHECK(model.compare(leavingAt({1, 1, 1})) == 0);
  CHECK(model.compare(leavingAt({2, 1})) == 1);
  CHECK(model.compare(leavingAt({1, 3, 2})) == 2);
  CHECK(model.compare(leavingAt({4, 1, 3, 2})) == 3);
  CHECK(model.compare(leavingAt({})) == 0);
}

TEST_CASE("products are merged only once the layers have their branches", "[exit]") {
  const std::string layer =
      "q# = MatMul(h@, w_layer#)  u# = Add(w_layer#, w_layer#)  k# = MatMul(h@, u#)"
      "n# = Neg(w_layer#)  v# = MatMul(h@, n#)  m# = Sum(q#, k#, v#)  h# = Tanh(m#)  ";
  const Conversion model(perceptron(kRunningSelect, "", layer));
  checkFourLayers(model);
  // One for each layer, and one for each ramp.
  CHECK(countOf(*model.after, Op::MatMul) == 8);
}

TEST_CASE("each branch holds the operands of the weight that it dequantizes", "[exit]") {
  const std::string layer =
      "s_# = Constant<value = float {0.125}>()  z# = Constant<value = uint8 {9}>()"
      "q# = QuantizeLinear(w_layer#, s_#, z#)  v# = DequantizeLinear(q#, s_#, z#)"
      "m# = MatMul(h@, v#)  h# = Tanh(m#)  ";
  const Conversion model(perceptron(kRunningSelect, "", layer));
  checkFourLayers(model);
  const auto saved = parseModel(serializeModel(*model.after));
  size_t inBranches = 0;
  forEachNode(saved->graph(), [&](const Node& node) {
    if (!node.is(Op::DequantizeLinear) || &node.graph() == &saved->graph()) return;
    ++inBranches;
    CHECK_FALSE(node.input(1)->staysInMainGraph());
    CHECK_FALSE(node.input(2)->staysInMainGraph());
  });
  CHECK(inBranches == 3);
}

TEST_CASE("a layer is skipped once every row has left, however the select is spelled", "[exit]") {
  const std::string choice = GENERATE(
      kRunningSelect,
      std::string("a = Where(s3, l3, l4)  b = Where(s2, l2, a)  y = Where(s1, l1, b)"),
      repeat("u# = LessOrEqual(top#, t#)", 1, 3) +
          "a = Where(u3, l4, l3)  b = Where(s2, l2, a)  y = Where(u1, b, l1)",
      "d1 = Identity(s1)  r1 = Identity(l1)" +
          repeat("g# = Not(d@)  n# = And(s#, g#)  r# = Where(n#, l#, r@)  d# = Or(n#, d@)", 2, 3) +
          "g = Not(d3)  y = Where(g, l4, r3)",
      "g1 = Not(s1)  r1 = Identity(l1)" +
          repeat("r# = Where(g@, l#, r@)  u# = Not(s#)  g# = And(u#, g@)", 2, 3) +
          "y = Where(g3, l4, r3)",
      repeat("f# = Cast<to = 1>(s#)  u# = Sub(one, f#)", 1, 3) +
          "g1 = Identity(u1)  r1 = Mul(f1, l1)" +
          repeat("e# = Mul(g@, f#)  a# = Mul(e#, l#)  r# = Add(r@, a#)  g# = Mul(u#, g@)", 2, 3) +
          "a4 = Mul(l4, g3)  y = Add(r3, a4)");
  INFO(choice);
  checkFourLayers(Conversion(perceptron(choice)));
}

TEST_CASE("the pass needs no other pass", "[exit]") {
  checkFourLayers(Conversion(perceptron(kRunningSelect), {.passes = {"early-exit"}}));
}

TEST_CASE("nested selects for the logits and the ramp's number share their branches", "[exit]") {
  checkFourLayers(Conversion(
      perceptron("a = Where(s3, l3, l4)  b = Where(s2, l2, a)  y = Where(s1, l1, b)" +
                     repeat("q# = Squeeze(s#, last)", 1, 3) +
                     "c = Where(q3, i3, i4)  d = Where(q2, i2, c)  ramp = Where(q1, i1, d)",
                 ", int64[N] ramp")));
}

TEST_CASE("a row of NaN is sure nowhere, and does not disturb the others", "[exit]") {
  NamedTensors feed = leavingAt({1, 1});
  std::vector<double> rows = *feed["h0"]->toDoubles();
  rows[0] = std::nan("");
  feed["h0"] = floats(rows)->reshaped({2, 16});
  CHECK(Conversion(perceptron(kRunningSelect)).compare(feed) == 3);
}

TEST_CASE("what another output needs is not skipped", "[exit]") {
  const Conversion model(perceptron(kRunningSelect, ", float[N,16] h3"));
  CHECK(model.compare(leavingAt({1, 1})) == 0);
  CHECK(model.compare(leavingAt({1, 4})) == model.branches());

  const Conversion all(perceptron(kRunningSelect, repeat(", float[N,3] l#", 1, 4)));
  CHECK(all.branches() == 0);
  CHECK_THAT(all.messages(), ContainsSubstring("warning: early-exit found nothing to skip"));
}

TEST_CASE("a pinned node still runs", "[exit]") {
  auto pinned = perceptron(kRunningSelect);
  for (Node& node : pinned->graph().nodes()) {
    if (node.output()->name == "m3") node.pin();
  }
  runPasses(*pinned, earlyExitOptions());
  size_t outside = 0;
  for (const Node& node : pinned->graph().nodes()) outside += node.isPinned() ? 1 : 0;
  CHECK(outside == 1);
  CHECK(countOf(*pinned, Op::If) > 0);
}

TEST_CASE("a condition that differs within a row skips only when all of it holds", "[exit]") {
  const Conversion model(
      perceptron("p = Softmax(l1)  sure = Greater(p, t1)  y = Where(sure, l1, l4)"));
  REQUIRE(model.branches() == 1);
  NamedTensors feed = leavingAt({1});
  CHECK(model.compare(feed) == 0);
  feed["t1"] = floats({1.0 / 3})->reshaped({1, 1});
  CHECK(model.compare(feed) == 1);
}

TEST_CASE("selects within a layer do not keep it from being skipped", "[exit]") {
  const std::string layer = GENERATE(
      "m# = MatMul(h@, w_layer#)  c# = Less(m#, zero)  e# = Tanh(m#)  h# = Where(c#, e#, m#)  ",
      "m# = MatMul(h@, w_layer#)  a# = ReduceMean<axes = [1]>(m#)  c# = Less(a#, zero)"
      "e# = MatMul(m#, w_layer#)  b# = Where(c#, e#, m#)  h# = Tanh(b#)  ");
  const Conversion model(perceptron(kRunningSelect, "", layer));
  // The first layer always runs, so its own select may get a branch.
  const size_t inner = model.compare(leavingAt({1, 1}));
  CHECK(inner <= 1);
  CHECK(model.compare(leavingAt({1, 3})) == inner + 2);
  CHECK(model.branches() <= 4);
}

TEST_CASE("more ramps than protobuf can nest give a flat chain", "[exit]") {
  const Conversion model(
      perceptron(repeat("r# = Where(s#, l#, r$)", 1, 39) + "r40 = Identity(l40)  y = Identity(r1)",
                 "", kLayer, 40));
  CHECK(model.branches() == 39);
  CHECK(model.compare(leavingAt({7, 20, 2}, 40)) == 19);
}

TEST_CASE("a long nest is found although only its layers are costly", "[exit]") {
  const Conversion model(
      network("(" + repeat("float[128,128] w_layer#,", 1, 12) +
              "float[N,128] h0, float[N,1] t) => (float[N,128] y) {" +
              repeat(kLayer + "top# = ReduceMax<axes = [1]>(h#)  s# = Greater(top#, t)", 1, 12) +
              repeat("r# = Where(s#, h#, r$)", 1, 11) + "r12 = Identity(h12)  y = Identity(r1) }"));
  CHECK(model.branches() == 11);
  CHECK(model.compare({{"h0", noise({1, 128}, 1)}, {"t", floats({0})->reshaped({1, 1})}}) == 0);
}

TEST_CASE("a gated layer gets one branch, and its ramp's verdict none", "[exit]") {
  const Conversion model(
      network("(" + repeat("float[64,64] w_layer#, float[64,3] w_ramp#,", 1, 4) +
              "float[N,64] h0, float[4] t) => (float[N,3] l1" + repeat(", float[N,3] l#", 2, 4) +
              ") <bool d0 = {0}> {" +
              repeat("i# = Constant<value_int = @>()  t# = Gather(t, i#)  m# = MatMul(h@, w_layer#)"
                     "n# = Not(d@)  g# = Cast<to = 1>(n#)  h# = Mul(g#, m#)" +
                         kRamp + kVerdict + "d# = Or(d@, s#)",
                     1, 4) +
              "}"));
  CHECK(model.branches() == 3);
  CHECK(model.compare({{"h0", noise({2, 64}, 1)}, {"t", floats({2, 0, 2, 2})}}) == 1);
}

TEST_CASE("gated convolutions give zeros of the right size", "[exit]") {
  const Conversion model(network(
      "(" + repeat("float[N,1] t#, float[8,8,3,3] w_layer#, float[8,3] w_ramp#,", 1, 4) +
      "float[N,8,H,W] h0) => (float[N,8,h,w] h4" + repeat(", float[N,3] l#", 1, 4) +
      ") <int64[2] hw = {2, 3}, bool d0 = {0}> {" +
      repeat(
          "c# = Conv<strides = [2, 1], pads = [1, 0, 1, 0]>(h@, w_layer#)  a# = Tanh(c#)"
          "n# = Not(d@)  f# = Cast<to = 1>(n#)  g# = Reshape(f#, column)  h# = Mul(g#, a#)"
          "pooled# = ReduceMean<axes = [2, 3], keepdims = 0>(h#)  l# = MatMul(pooled#, w_ramp#)" +
              kVerdict + "d# = Or(d@, s#)",
          1, 4)
          .insert(0, "column = Constant<value_ints = [-1, 1, 1, 1]>()") +
      "}"));
  CHECK(model.branches() == 3);
  for (const auto& [exits, run] : {std::pair(Ints{1}, 0U), {{2, 1}, 1U}, {{1, 4, 2}, 3U}}) {
    NamedTensors feed = leavingAt(exits);
    feed["h0"] = noise({std::ssize(exits), 8, 37 + run, 11}, 3);
    CHECK(model.compare(feed) == run);
  }
}

TEST_CASE("a gate keeps a size that depends on data", "[exit]") {
  const Conversion model(network(R"(
      (float[N,16] x, bool[N] keep, float gate, float[16,16] w_a, float[16,16] w_b) => (float[K,16] y) {
        a = MatMul(x, w_a)  t = Tanh(a)  kept = Compress<axis = 0>(t, keep)
        b = MatMul(kept, w_b)  y = Mul(gate, b) })"));
  REQUIRE(model.branches() == 1);
  for (const double gate : {0.0, 0.5}) {
    CHECK(model.compare({{"x", noise({3, 16}, 1)},
                         {"keep", Tensor::fromInts(DType::Bool, {3}, Ints{1, 0, 1})},
                         {"gate", Tensor::scalar(DType::Float, gate)}}) == (gate == 0 ? 0 : 1));
  }
}

TEST_CASE("a skipped side still broadcasts the result", "[exit]") {
  const Conversion model(network(R"(
      (float[N,16] x, float[16] v, bool c, float[16,16] w_a) => (float[N,16] y) {
        a = MatMul(x, w_a)  y = Where(c, v, a) })"));
  REQUIRE(model.branches() == 1);
  CHECK(model.compare({{"x", noise({5, 16}, 1)},
                       {"v", noise({16}, 2)},
                       {"c", Tensor::scalar(DType::Bool, 1)}}) == 0);
}

TEST_CASE("one gate gets two branches where a needed value lies between its layers", "[exit]") {
  const Conversion model(network(R"(
      (float[N,16] x, float[N,1] g, float[16,16] w_a, float[16,16] w_b) => (float[N,16] y) {
        a = MatMul(x, w_a)  ga = Mul(g, a)  h = Add(x, ga)
        b = MatMul(h, w_b)  gb = Mul(g, b)  y = Add(h, gb) })"));
  CHECK(model.branches() == 2);
  const auto feed = [](const std::vector<double>& gates) {
    return NamedTensors{{"x", noise({2, 16}, 1)}, {"g", floats(gates)->reshaped({2, 1})}};
  };
  CHECK(model.compare(feed({0, 0})) == 0);
  CHECK(model.compare(feed({1, -1})) == 2);
}

TEST_CASE("a gate that is always zero prunes its layer, NaN and all", "[exit]") {
  const std::string graph = R"(
      (float[N,16] x, float[16,16] w_a) => (float[N,16] y) <float gate = {0}> {
        a = MatMul(x, w_a)  y = Mul(a, gate) })";
  CHECK(countOf(*Conversion(network(graph), {}).after, Op::MatMul) == 1);
  const Conversion model(network(graph));
  CHECK(countOf(*model.after, Op::MatMul) == 0);
  model.compare({{"x", noise({3, 16}, 1)}});
  const TensorPtr nans = floats(std::vector(16, std::nan("")))->reshaped({1, 16});
  CHECK(ReferenceSession(*model.after).run({{"x", nans}}).at("y")->uniformValue() == 0);
}

TEST_CASE("fixed thresholds that no probability reaches prune their ramps", "[exit]") {
  auto fixed = perceptron(kRunningSelect);
  for (Value* input : fixed->graph().inputs()) {
    if (input->name != "t1" && input->name != "t2") continue;
    input->replaceAllUsesWith(fixed->addConstant(Tensor::scalar(DType::Float, 2)));
  }
  const Conversion model(std::move(fixed), {});
  CHECK(countOf(*model.after, Op::MatMul) == 6);
  CHECK(countOf(*model.after, Op::Where) == 1);
  model.compare(leavingAt({3, 4}));
}

TEST_CASE("masks and cheap work get no branch", "[exit]") {
  const std::string graph = GENERATE(
      R"((float[N,S,64] x, bool[N,1,S] mask, float[64,64] w_q) => (float[N,S,S] y) <float low = {-1e9}> {
        q = MatMul(x, w_q)  k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, k)
        y = Where(mask, s, low) })",
      R"((float[N,S,64] x, bool[N,S,1] mask, float[64,64] w_a) => (float[N,S,64] y) {
        h = MatMul(x, w_a)  m = Cast<to = 1>(mask)  y = Mul(h, m) })",
      R"((float[4,8] x, bool c) => (float[4,8] y) { e = Exp(x)  y = Where(c, x, e) })");
  const Conversion model(network(graph));
  CHECK(model.branches() == 0);
  CHECK_THAT(model.messages(), ContainsSubstring("nothing to skip"));
}

TEST_CASE("a sequence does not leave its branch", "[exit]") {
  const Conversion model(network(R"(
      (float[N,16] x, bool c, int64 i, float[16,16] w_a, float[16,16] w_b, float[16,16] w_c)
          => (float[N,16] y) {
        a = MatMul(x, w_a)  both = SequenceConstruct(a, x)  shape = Shape(x)
        at = SequenceAt(both, i)  p = Reshape(at, shape)  b = MatMul(p, w_b)  h = Where(c, x, b)
        more = SequenceInsert(both, h)  later = SequenceAt(more, i)  q = Reshape(later, shape)
        e = MatMul(q, w_c)
        f = Where(c, x, e)  y = Add(f, h) })"));
  CHECK(model.branches() == 2);
  for (const double c : {0, 1}) {
    CHECK(model.compare({{"x", noise({2, 16}, 1)},
                         {"c", Tensor::scalar(DType::Bool, c)},
                         {"i", Tensor::scalar(DType::Int64, 0)}}) == (c == 0 ? 2 : 0));
  }
}

TEST_CASE("the body of a loop gets branches too", "[exit]") {
  const Conversion model(network(R"(
      (float[N,16] x, float bar, float[16,16] w_a) => (float[N,16] y) <int64 trips = {30}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[N,16] h) => (bool on, float[N,16] next) {
          on = Identity(go)  top = ReduceMax<axes = [1]>(h)  halted = Greater(top, bar)
          m = MatMul(h, w_a)  t = Tanh(m)  next = Where(halted, h, t) }> })"));
  CHECK(countOf(*model.after, Op::If) == 1);
  for (const double bar : {-2.0, 0.99, 2.0}) {
    model.compare({{"x", noise({3, 16}, 1)}, {"bar", Tensor::scalar(DType::Float, bar)}});
  }
}

TEST_CASE("an old opset is left alone, with advice", "[exit]") {
  const Conversion model(network(R"((float[N,16] x, bool c, float[16,16] w_a) => (float[N,16] y) {
      a = MatMul(x, w_a)  y = Where(c, x, a) })",
                                 10));
  CHECK(model.branches() == 0);
  CHECK_THAT(model.messages(), ContainsSubstring("--opset 11"));
}

TEST_CASE("the common cause is the lowest common ancestor", "[exit]") {
  early_exit::ImplicationTree tree;
  for (size_t id = 1; id < 200; ++id)
    tree.add(id % 50 == 0 ? 0 : id - 1 - (id % 7 == 0 ? id % 5 : 0));
  size_t wrong = 0;
  for (size_t a = 0; a < tree.size(); ++a) {
    for (size_t b = 0; b < tree.size(); ++b) {
      size_t x = a;
      for (size_t y = b; x != y;) x > y ? x = tree.parentOf(x) : y = tree.parentOf(y);
      wrong += tree.commonAncestor(a, b) != x ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace onnxopt::testing::exits
