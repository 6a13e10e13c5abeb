#include "ir/shape/inference.h"

#include <catch2/catch_test_macros.hpp>

#include "ir/io/load.h"
#include "ir/structure.h"

namespace onnxopt {
namespace {

/// The derived type of `y`, then its contents if it has any. Unnamed symbols print as "?".
std::string derive(const std::string& inputs, const std::string& body, int opset = 17) {
  const auto model =
      parseModelText("<ir_version: 8, opset_import: [\"\" : " + std::to_string(opset) + "]> g (" +
                     inputs + ") => (y) {" + body + "}");
  liftConstantNodes(model->graph());
  inferTypes(*model);
  const Value& y = *model->graph().output(0);
  std::string text;
  for (const char letter :
       toString(y.type) + (y.contents != nullptr ? toString(*y.contents) : "")) {
    if (!text.ends_with('?') || letter < '0' || letter > '9') text += letter;
  }
  return text;
}

std::string list(const std::string& name, const std::string& values) {
  return name + " = Constant<value_ints = [" + values + "]>() ";
}

TEST_CASE("products survive Reshape with -1", "[inference]") {
  CHECK(derive("float[B,S,8] x", list("t", "-1, 4") + "y = Reshape(x, t)") == "float[2*B*S, 4]");
  CHECK(derive("float[B,S,8] x", list("t", "0, -1, 2") + "y = Reshape(x, t)") ==
        "float[B, 4*S, 2]");
}

TEST_CASE("the slope of PRelu may be larger than its data", "[inference]") {
  CHECK(derive("float[B,3] x, float[3] s", "y = PRelu(x, s)") == "float[B, 3]");
  CHECK(derive("float[1] x, float[2,3] s", "y = PRelu(x, s)") == "float[2, 3]");
}

TEST_CASE("what leaves a sequence has the shape of what went in", "[inference]") {
  const auto taken = [](const std::string& body) {
    return derive("float[B,3] x, float[C] flat, int64 i", body);
  };
  CHECK(taken("s = SplitToSequence<axis = 1>(x, i)  y = SequenceAt(s, i)") == "float[B, ?]");
  CHECK(taken("s = SplitToSequence<keepdims = 0>(x)  y = SequenceAt(s, i)") == "float[3]");
  CHECK(taken("w = Concat<axis = 1>(x, x)  s = SequenceConstruct(x, w)  y = SequenceAt(s, i)") ==
        "float[B, ?]");
  CHECK(taken("s = SequenceConstruct(x)  t = SequenceInsert(s, flat)  y = SequenceAt(t, i)") ==
        "float[...]");
  CHECK(taken("s = SequenceConstruct(x, x)  y = ConcatFromSequence<axis = 1, new_axis = 1>(s)") ==
        "float[B, ?, 3]");
  CHECK(taken("s = Optional(x)  y = OptionalGetElement(s)") == "float[B, 3]");
}

TEST_CASE("the declared rank of a sequence's element is corrected", "[inference]") {
  const auto model = parseModelText(R"(<ir_version: 8, opset_import: ["" : 17]>
    g (float[N,3,8] x, int64 i) => (float[?,?] y) {
      s = SplitToSequence<axis = 1>(x, i)  y = SequenceAt(s, i) })");
  inferTypes(*model);
  refineDeclaredOutputs(*model);
  CHECK(toString(model->graph().outputInfo(0).declared.type) == "float[N, ?, 8]");
}

TEST_CASE("a pool over an empty axis has no agreed size", "[inference]") {
  CHECK(derive("float[0,2,0] x",
               "y = MaxPool<kernel_shape = [3], pads = [1, 1], strides = [2]>(x)") ==
        "float[0, 2, ?]");
}

TEST_CASE("an annotation that may be stale gives no sizes", "[inference]") {
  const auto believed = [](const std::string& input, const std::string& annotation) {
    const auto model = parseModelText(
        R"(<ir_version: 8, opset_import: ["" : 17, "vendor" : 1]> g (float)" + input +
        " x) => (z) <float" + annotation + " y> { y = vendor.Op(x)  z = Neg(y) }");
    inferTypes(*model);
    return std::ranges::count_if(*model->graph().output(0)->shape(), &Dim::isConstant);
  };
  CHECK(believed("[N,8]", "[N,8,2]") == 2);
  CHECK(believed("[N,8]", "[1,8]") == 0);
  CHECK(believed("[4,8]", "[1,8]") == 0);
  CHECK(believed("[8,8]", "[1,8]") == 0);
}

TEST_CASE("axes of one name are equal only where the graph needs it", "[inference]") {
  CHECK(derive("float[N,3,N] x", "y = Shape(x)") == "int64[3][N_1, 3, N_2]");
  CHECK(derive("float[N,2] a, float[N,2] b", "y = Add(a, b)") == "float[broadcast(N_2, N_1), 2]");
  CHECK(derive("float[N,2] a, float[N,3] b", "c = Concat<axis = 1>(a, b) y = Add(a, a)") ==
        "float[N, 2]");
  CHECK(derive("float[2,K] a, float[L,3] b", "c = MatMul(a, b) y = Neg(b)") == "float[K, 3]");
  CHECK(derive("float[K,2] a, float[3,L] b", "c = Gemm<transA = 1, transB = 1>(a, b) y = Neg(b)") ==
        "float[3, K]");
}

TEST_CASE("a part of a Concat that may add nothing says nothing of the other axes", "[inference]") {
  const std::string inputs = "float[A,past] a, float[B,1] b";
  CHECK(derive(inputs, "y = Concat<axis = 1>(a, b)") == "float[B, past + 1]");
  CHECK(derive(inputs, "c = Concat<axis = 1>(a, b) y = Neg(a)") == "float[A, past]");
}

TEST_CASE("a broadcast that must give one operand's size leaves the other's open", "[inference]") {
  const std::string inputs = "float[A,4] a, float[B,4] b";
  const std::string body = "c = Add(a, b) s = Shape(a) r = Reshape<allowzero = 1>(c, s) ";
  CHECK(derive(inputs, body + "y = Mul(b, a)") == "float[A, 4]");
  CHECK(derive(inputs, body + "y = Neg(b)") == "float[B, 4]");
  // Two empty tensors have equally many elements, whatever their other sizes.
  CHECK(derive("float[A,S] a, float[B,1] b", body + "y = Neg(c)") == "float[broadcast(B, A), S]");
}

TEST_CASE("a branch that may not run proves nothing", "[inference]") {
  CHECK(derive("float[2,K] a, float[L,3] b, bool c", R"(z = If(c) <
    then_branch = t () => (p) { p = MatMul(a, b) }, else_branch = e () => (q) { q = Neg(a) }>
    y = Neg(b))") == "float[L, 3]");
}

TEST_CASE("the name in an annotation is not the input's size", "[inference]") {
  const auto model = parseModelText(R"(<ir_version: 8, opset_import: ["" : 17, "vendor" : 1]>
    g (float[N] x) => (z) <float[N] y> { y = vendor.Op(x)  z = Neg(y) })");
  inferTypes(*model);
  CHECK(model->graph().output(0)->shape()->front() != model->dims().symbol("N"));
}

TEST_CASE("the name of a dimension does not hold for a default", "[inference]") {
  const auto model = parseModelText(R"(<ir_version: 8, opset_import: ["" : 17]>
    g (float[N,2] x, float[N,2] state) => (y) <float[1,2] state = {1, 2}> { y = Neg(state) })");
  inferTypes(*model);
  const Dims& shape = *model->graph().output(0)->shape();
  CHECK(shape[0] != model->dims().symbol("N"));
  CHECK(shape[1] == 2);
}

TEST_CASE("a computed Reshape target counts only if its zeros are harmless", "[inference]") {
  const std::string body = "t = Shape(v)  y = Reshape(x, t)";
  CHECK(derive("float[R,8] x, float[B,S,8] v", body) == "float[?, ?, 8]");
  CHECK(derive("float[B,S,2,4] v", "x = Neg(v)  " + body) == "float[B, S, 2, 4]");
  CHECK(derive("float[R,8] x, float[B,S,8] v", "t = Shape(v)  y = Reshape<allowzero = 1>(x, t)") ==
        "float[B, S, 8]");
}

TEST_CASE("slices are clamped symbolically", "[inference]") {
  CHECK(derive("float[N] x", list("a", "1") + list("b", "9223372036854775807") +
                                 "y = Slice(x, a, b)") == "float[N - min(N, 1)]");
  CHECK(derive("float[N] x", list("a", "-1") + list("b", "-9223372036854775807") + list("z", "0") +
                                 "y = Slice(x, a, b, z, a)") == "float[N]");
  CHECK(derive("float[512] table, float[S] x",
               list("z", "0") + "n = Shape(x)  p = Slice(table, z, n)  y = Add(x, p)") ==
        "float[S]");
}

TEST_CASE("contents flow through arithmetic and movement", "[inference]") {
  CHECK(derive("float[A,B] x", "s = Shape(x)  p = Mul(s, s)  y = Concat<axis = 0>(p, s)") ==
        "int64[4][A*A, B*B, A, B]");
  CHECK(derive("float[A,B,C,D] x",
               list("t", "2, 2") + "s = Shape(x)  r = Reshape(s, t)  y = Transpose(r)") ==
        "int64[2, 2][A, C, B, D]");
  CHECK(derive("float[A,3] x", "s = Shape(x)  a, y = Split(s)") == "int64[1][3]");
  CHECK(derive("float[A,3] x", list("k", "0, 3") + "s = Shape(x)  y = Equal(s, k)") ==
        "bool[2][?, 1]");
}

TEST_CASE("windows over dynamic sizes", "[inference]") {
  CHECK(derive("float[B,3,H,8] x, float[5,3,3,3] w",
               "y = Conv<pads = [1, 1, 1, 1], strides = [1, 2]>(x, w)") == "float[B, 5, H, 4]");
  CHECK(derive("float[B,4,H] x, float[4,3,2] w",
               "y = ConvTranspose<strides = [2], group = 2>(x, w)") == "float[B, 6, 2*H]");
  // The last window would start outside the input, where versions of the specification differ.
  CHECK(derive("float[1,1,2] x",
               "y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x)") ==
        "float[1, 1, ?]");
}

TEST_CASE("other operators keep their symbols through libonnx", "[inference]") {
  CHECK(derive("float[B,S,8] x", list("k", "3") + "v, y = TopK(x, k)") == "int64[B, S, 3]");
  CHECK(derive("float[B,S] x", "y = NonZero(x)") == "int64[2, ?]");
  CHECK(derive("float[1,I,J] a, float[B,J,K] b",
               "y = Einsum<equation = \"...ij, ...jk -> ...ki\">(a, b)") == "float[B, K, I]");
  const std::string product = "y = Einsum<equation = \"ij, ij -> ij\">(a, b)";
  CHECK(derive("float[1,3] a, float[2,1] b", product) == "float[?, 3]");
}

TEST_CASE("constants that libonnx derives from a symbol are not believed", "[inference]") {
  const std::string body = "y = Attention<q_num_heads = 4, kv_num_heads = 2>(q, k, v)";
  CHECK(derive("float[B,S,32] q, float[C,T,16] k, float[C,T,V] v", body, 23) == "float[B, S, ?]");
  CHECK(derive("float[B,S,32] q, float[C,T,16] k, float[C,T,6] v", body, 23) == "float[B, S, 12]");
}

TEST_CASE("the present values of Attention are the past and the new ones", "[inference]") {
  CHECK(derive("float[B,4,S,8] q, float[B,2,S,8] k, float[B,2,1,6] v, float[B,2,P,8] pk, "
               "float[B,2,P,6] pv",
               R"(o, keys, y = Attention(q, k, v, "", pk, pv))",
               23) == "float[B_3, 2, P_2 + 1, 6]");
}

TEST_CASE("a symbol does not pass through the axis that a kept Slice cuts", "[inference]") {
  const auto model = parseModelText(R"(<ir_version: 8, opset_import: ["" : 10]>
      g (float[N] x) => (y) <int64[1] start = {-2}, int64[1] end = {2}, int64[1] axis = {0}> {
        y = Slice(x, start, end, axis)
      })");
  Node& slice = *model->graph().firstNode();
  slice.pin();
  inferTypes(*model);
  CHECK(slice.output()->dtype() == DType::Float);
  CHECK(toString(slice.output()->type) != "float[N]");
}

TEST_CASE("branches keep the dimensions that they agree on", "[inference]") {
  CHECK(derive("float[N,3] x, bool c", R"(y = If(c) <then_branch = a () => (p) { p = Neg(x) },
                                           else_branch = b () => (q) { q = Concat<axis = 1>(x, x) }>)") ==
        "float[N, ?]");
}

TEST_CASE("a Scan's body sees one slice", "[inference]") {
  CHECK(derive("float[4] s, float[T,4] x", R"(last, y = Scan<num_scan_inputs = 1,
      body = b (sum, row) => (next, out) { next = Add(sum, row)  out = Neg(next) }>(s, x))") ==
        "float[T, 4]");
}

TEST_CASE("malformed attributes give no shape", "[inference]") {
  CHECK(derive("float[2,3] x", "y = Transpose<perm = [0, 7]>(x)") == "float[...]");
  CHECK(derive("float[2,3] x", "y = Concat<axis = 5>(x, x)") == "float[...]");
  CHECK(derive("float[1,1,4] x", "y = MaxPool<kernel_shape = [2], strides = [0]>(x)") ==
        "float[1, 1, ?]");
  CHECK(derive("float[2,3] x, int64[2,1] i", "y = GatherND<batch_dims = -2>(x, i)") ==
        "unknown[...]");
  CHECK(derive("float[2,3] x, float[3] s", "y, mean = LayerNormalization<axis = -9>(x, s)") ==
        "unknown[...]");
  CHECK(derive("float[1,4,2,2] x", "y = DepthToSpace<blocksize = 4611686018427387904>(x)") ==
        "unknown[...]");
  CHECK(derive("float[2] x", "n = Constant<value_int = 0>()  y = SplitToSequence(x, n)") ==
        "unknown[...]");
  CHECK(derive("float[2,3] x", "y = Relu(x)", 99) == "unknown[...]");
}

}  // namespace
}  // namespace onnxopt
