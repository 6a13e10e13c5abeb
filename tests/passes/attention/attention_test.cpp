#include "ir/io/save.h"
#include "ir/opset/convert.h"
#include "ir/shape/inference.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

/// A layer with rotated queries, grouped heads, a cache and a guard, in one branch of an If.
std::unique_ptr<Model> mergedDecoder() {
  return modelWithGraph(R"((bool c, float[2,4,3,4] x, float[2,2,3,4] k, float[2,2,3,4] v,
      float[2,2,5,4] pk, float[2,2,5,4] pv, float[3,2] angle, bool[2,1,3,1] keep)
      => (float[2,4,3,4] y, float[2,2,?,4] keys, float[2,2,?,4] values)
    <int64[4] heads = {0, 0, 1, 1}, float zero = {0}, float hidden = {-inf}> {
    y, keys, values = If(c) <
      then_branch = t () => (float[2,4,3,4] o, float[2,2,8,4] ks, float[2,2,8,4] vs) {
        twice = Concat<axis = -1>(angle, angle)
        cos = Cos(twice)
        sin = Sin(twice)
        a, b = Split<axis = -1, num_outputs = 2>(x)
        minus = Neg(b)
        swapped = Concat<axis = -1>(minus, a)
        kept = Mul(x, cos)
        turned = Mul(swapped, sin)
        q = Add(kept, turned)
        ks = Concat<axis = 2>(pk, k)
        vs = Concat<axis = 2>(pv, v)
        rk = Gather<axis = 1>(ks, heads)
        rv = Gather<axis = 1>(vs, heads)
        kt = Transpose<perm = [0, 1, 3, 2]>(rk)
        s = MatMul(q, kt)
        mask = Where(keep, zero, hidden)
        m = Add(s, mask)
        p = Softmax(m)
        n = IsNaN(p)
        g = Where(n, zero, p)
        o = MatMul(g, rv)
      },
      else_branch = e () => (float[2,4,3,4] i, float[2,2,3,4] j, float[2,2,3,4] l) {
        i = Neg(x) j = Neg(k) l = Neg(v)
      }
    >
  })");
}

size_t countOf(const Model& model, Op op) {
  size_t count = 0;
  forEachNode(model.graph(), [&](const Node& node) { count += node.is(op) ? 1 : 0; });
  return count;
}

TEST_CASE("attention is fused in a model that was optimized before its opset was raised") {
  const auto model = mergedDecoder();
  runAndCompare(*model, {.checksNewNodes = true});
  CHECK(countOf(*model, Op::Gather) == 0);
  CHECK(anyNode(model->graph(), [](const Node& node) {
    return node.is(Op::IsNaN) && node.input(0)->producerIf(Op::Slice) != nullptr;
  }));

  const auto saved = parseModel(serializeModel(*model));
  inferTypes(*saved);
  const auto converted = convertOpset(*saved, 23);
  runAndCompare(*converted, {.checksNewNodes = true});
  CHECK(countOf(*converted, Op::RotaryEmbedding) == 1);
  CHECK(countOf(*converted, Op::Softmax) == 0);
  CHECK(anyNode(converted->graph(), [](const Node& node) {
    return node.is(Op::Attention) && node.outputCount() == 3;
  }));
}

TEST_CASE("an operator that is to be avoided is not fused") {
  const auto model = mergedDecoder();
  inferTypes(*model);
  const auto converted = convertOpset(*model, 23);
  const PassReport report = runAndCompare(*converted, {.avoidOps = {"Attention"}});
  CHECK(countOf(*converted, Op::RotaryEmbedding) == 1);
  for (const PassRecord& pass : report.passes) CHECK_FALSE(pass.rules.contains("fuse-attention"));
}

}  // namespace
}  // namespace onnxopt::testing
