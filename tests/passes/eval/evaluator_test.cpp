#include "passes/eval/evaluator.h"

#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "ir/tensor/movement.h"
#include "passes/eval/native.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

constexpr const char* kConstants = R"(
  <int64[2,3] m = {1, -2, 3, -4, 5, 6}, int64[3] v = {2, -2, 5}, int64[1,3,1] thin = {7, 8, 9},
   int64[1] zero = {0}, int64[1] one = {1}, int64[1] minus = {-1}, int64[1] far = {-100},
   int64[2] pair = {1, 2}, int64[2] open = {-1, 0}, int64[3] grow = {2, 1, 1}, int64[0] none = {},
   int64 two = {2}, int64 nine = {9}, int64 back = {-3}, int64[1] least = {-9223372036854775808},
   int32[2] wide = {2147483647, -2147483648}, uint8[2] bytes = {200, 100}, bool[3] b = {1, 0, 1},
   float[3] f = {0.1, -2.5, 3}, float third = {0.333}, float half = {0.5}, float four = {4},
   float[1,1,2,2] image = {1, 2, 3, 4}, float[1,1,0,2] blank = {}, int32[0] empty = {},
   int64[1,1,2,2] wild = {0, 1, 2, 99999999}, int64[2] huge = {100000, 100000},
   float[1,8,1] signal = {1, 2, 3, 4, 5, 6, 7, 8}, int64 nought = {0}, string[2] s = {"a", "b"}>)";

std::unique_ptr<Model> modelOfNode(const std::string& node, int opset = 21) {
  return modelWithGraph(std::string("() => (y) ") + kConstants + "{ " + node + " }", opset);
}

Tensors operandsOf(const Node& node) {
  Tensors tensors;
  for (const Value* input : node.inputs()) {
    tensors.push_back(input != nullptr ? input->constant() : nullptr);
  }
  return tensors;
}

std::optional<Tensors> evaluateOnlyNode(const Model& model) {
  const Node& node = *model.graph().firstNode();
  return Evaluator().evaluate(node, operandsOf(node));
}

TensorPtr counting(DType dtype, const Ints& dims) {
  Ints numbers(*elementCountOf(dims));
  std::iota(numbers.begin(), numbers.end(), 0);
  return Tensor::fromInts(dtype, dims, numbers);
}

}  // namespace

TEST_CASE("native evaluation gives the same bits as ONNX Runtime", "[eval]") {
  const std::string text =
      GENERATE("y = Reshape(thin, open)", "y = Flatten<axis = -1>(thin)", "y = Squeeze(thin)",
               "y = Squeeze(thin, minus)", "y = Unsqueeze(v, open)", "y = Transpose(m)",
               "y = Concat<axis = -1>(m, m)", "y = Concat<axis = 0>(none, v)",
               "y = Slice(m, minus, far, one, minus)", "y = Slice(m, minus, least, one, least)",
               "y = Slice(m, one, zero)", "y = Slice(v, far, far, zero, minus)",
               "z, y = Split<axis = 1>(m, pair)", "z, y = Split<num_outputs = 2>(v)",
               "y = Gather<axis = 1>(m, open)", "y = Gather(v, two)", "y = Expand(v, grow)",
               "y = Tile(m, pair)", "y = ConstantOfShape(pair)",
               "y = ConstantOfShape<value = int8[1] {-3}>(none)", "y = Shape<start = -2>(thin)",
               "y = Size(m)", "y = Add(m, v)", "y = Mul(wide, wide)", "y = Add(bytes, bytes)",
               "y = Div(m, v)", "y = Mod(m, v)", "y = Mod<fmod = 1>(m, v)", "y = Max(m, v)",
               "y = Abs(m)", "y = Less(m, v)", "y = Equal(f, f)", "y = Not(b)", "y = Xor(b, b)",
               "y = Where(b, m, two)", "y = Div(f, third)", "y = Sub(third, f)", "y = Sqrt(third)",
               "y = Pow(four, half)", "y = Floor(f)", "y = Cast<to = 7>(f)", "y = Cast<to = 10>(f)",
               "y = Cast<to = 9>(f)", "y = Cast<to = 3>(wide)", "y = CastLike(wide, f)",
               "y = Range(two, nine, two)", "y = Range(nine, two, back)", "y = ReduceProd(pair)");
  CAPTURE(text);
  const auto model = modelOfNode(text);
  const Node& node = *model->graph().firstNode();
  const Tensors operands = operandsOf(node);
  const Call call{.node = node, .inputs = operands, .mostBytes = 1000, .threads = 1};
  const auto moved = evaluateMovement(call);
  const TensorPtr result = moved ? moved->back() : evaluateArithmetic(call);
  REQUIRE(result != nullptr);
  CHECK(sameContents(*result, *ReferenceSession(*model).run({}).at("y")));
}

TEST_CASE("other operators go to ONNX Runtime", "[eval]") {
  CHECK(evaluateOnlyNode(*modelOfNode("y = Relu(f)")).value()[0]->toDoubles()->at(1) == 0);
  CHECK(*evaluateOnlyNode(*modelOfNode("y = Concat<axis = 0>(s, s)")).value()[0]->strings() ==
        std::vector<std::string>{"a", "b", "a", "b"});
  CHECK(evaluateOnlyNode(*modelOfNode(R"(y = Resize(signal, "", "", grow))")));
  CHECK(evaluateOnlyNode(*modelOfNode("y = Relu(f)", kNewestOpset)));
}

TEST_CASE("float16 products are summed as floats and rounded once", "[eval]") {
  const auto model = modelOfNode("y = MatMul(f, f)");
  const TensorPtr ones = Tensor::fromDoubles(DType::Float16, {3000}, std::vector<double>(3000, 1));
  const auto results = Evaluator().evaluate(*model->graph().firstNode(), Tensors{ones, ones});
  CHECK(sameContents(*results.value()[0], *Tensor::scalar(DType::Float16, 3000)));
}

TEST_CASE("what would fail, crash or exhaust memory is declined", "[eval]") {
  const std::string text =
      GENERATE("y = Div(m, zero)", "y = Mod(m, zero)", "y = Div(least, minus)",
               "y = Mod(least, minus)", "y = ReduceMean(empty)", "y = Gather(v, nine)",
               "y = Reshape(m, pair)", "y = Add(m, pair)", "y = Slice(v, zero, one, zero, zero)",
               "y = Range(two, nine, nought)", "y = Conv<strides = [0, 0]>(image, image)",
               "y = Conv<group = 0>(image, image)", "y = SpaceToDepth<blocksize = 0>(image)",
               "y = GlobalAveragePool(blank)", "y = MaxUnpool<kernel_shape = [2, 2]>(image, wild)",
               R"(y = STFT(signal, nought, "", two))", "y = ConstantOfShape(huge)",
               "y = Tile(m, huge)", "y = Pad(v, least)", "y = SequenceConstruct(v)",
               "y = MaxPool<kernel_shape = [2, 2]>(signal)", "y = Trilu(m, least)",
               "y = ReduceMin(blank, two)", "y = RNN<hidden_size = 1>(f, signal, signal)");
  CAPTURE(text);
  CHECK_FALSE(evaluateOnlyNode(*modelOfNode(text)));
}

TEST_CASE("transposing puts every element in its place", "[eval]") {
  const DType dtype = GENERATE(DType::UInt8, DType::Int16, DType::Int32, DType::Int64);
  const Ints dims = {37, 3, 70};
  const TensorPtr source = counting(dtype, dims);
  const Ints numbers = *source->toInts();
  const Ints strides = {210, 70, 1};
  Ints order = {0, 1, 2};
  do {
    Ints expected;
    for (int64_t i = 0; i < dims[order[0]]; ++i) {
      for (int64_t j = 0; j < dims[order[1]]; ++j) {
        for (int64_t k = 0; k < dims[order[2]]; ++k) {
          expected.push_back(
              numbers[(i * strides[order[0]]) + (j * strides[order[1]]) + (k * strides[order[2]])]);
        }
      }
    }
    CHECK((transposed(source, order)->toInts() == expected));
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("threads do not change a transposition", "[eval]") {
  const TensorPtr source = counting(DType::Int64, {700, 601});
  const Ints swap = {1, 0};
  CHECK(sameContents(*transposed(source, swap, 3), *transposed(source, swap, 1)));
  CHECK(sameContents(*transposed(transposed(source, swap, 2), swap, 3), *source));
}

TEST_CASE("elements narrower than a byte move too", "[eval]") {
  // 1 2 3 / 4 5 15, low half first.
  const TensorPtr source = Tensor::fromBytes(DType::Int4, {2, 3}, "\x21\x43\xf5");
  CHECK(transposed(source, Ints{1, 0})->bytes()->view() == "\x41\x52\xf3");
  const TensorPtr row = sliced(source, 0, 1, 2);
  CHECK(row->bytes()->view() == "\x54\x0f");
  CHECK(concatenated(Tensors{row, row}, 1)->bytes()->view() == "\x54\x4f\xf5");
}

TEST_CASE("movement declines missing data and arguments that do not fit", "[eval]") {
  const auto missing = std::make_shared<const Tensor>(DType::Float, Ints{2, 2}, Tensor::Missing{});
  const TensorPtr present = counting(DType::Int32, {2, 2});
  CHECK(transposed(missing, Ints{1, 0}) == nullptr);
  CHECK(sliced(missing, 0, 0, 1) == nullptr);
  CHECK(transposed(present, Ints{1, 1}) == nullptr);
  CHECK(sliced(present, 0, 1, 3) == nullptr);
  CHECK(gathered(present, 1, Ints{-3}) == nullptr);
  CHECK(expanded(present, {2, 3}) == nullptr);
  CHECK(concatenated(Tensors{present, counting(DType::Int32, {2, 3})}, 0) == nullptr);
}

}  // namespace onnxopt::testing
