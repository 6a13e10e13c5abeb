#include "passes/tied_weights/transposed_copy.h"

#include <catch2/generators/catch_generators.hpp>
#include <cstring>

#include "ir/tensor/movement.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

constexpr int64_t kWords = 2500;
constexpr int64_t kWidth = 512;

TensorPtr distinctTable() {
  std::string bytes(kWords * kWidth * sizeof(float), '\0');
  for (size_t i = 0; i < kWords * kWidth; ++i) {
    const float element = static_cast<float>(i) / (kWords * kWidth);
    std::memcpy(&bytes[i * sizeof(float)], &element, sizeof(float));
  }
  return Tensor::fromBytes(DType::Float, {kWords, kWidth}, std::move(bytes));
}

TEST_CASE("one wrong bit in any band tells a weight from a transposed copy") {
  const TensorPtr table = distinctTable();
  const TensorPtr copy = transposed(table, Ints{1, 0});
  REQUIRE(tied_weights::isTransposedCopy(*copy, *table));
  for (const int64_t element :
       Ints{0, kWords / 2, 2047, 2048, kWords - 1, kWords, (kWords * kWidth) - 1}) {
    std::string bytes(copy->bytes()->view());
    bytes[element * sizeof(float)] ^= 1;
    const TensorPtr other = Tensor::fromBytes(DType::Float, copy->dims(), std::move(bytes));
    CHECK_FALSE(tied_weights::isTransposedCopy(*other, *table, 2));
  }
  const Tensor missing(DType::Float, copy->dims(), Tensor::Missing());
  CHECK_FALSE(tied_weights::isTransposedCopy(missing, *table));
}

TEST_CASE("both branches of a merged decoder share the table, sliced or not") {
  const auto model = modelWithGraph(R"((bool c, int64[N,L] ids) => (float[N,L,2500] y)
    <float table = {0}, float copy = {0}> {
    x = Gather(table, ids)
    y = If(c) <
      then_branch = t () => (float[N,L,2500] a) { a = MatMul(x, copy) },
      else_branch = e () => (float[N,L,2500] b) { n = Abs(x) b = MatMul(n, copy) }
    >
  })");
  const TensorPtr table = distinctTable();
  for (Value* old : model->constants()) {
    const bool isTable = old->name == "table";
    old->replaceAllUsesWith(model->addConstant(isTable ? table : transposed(table, Ints{1, 0})));
    model->eraseConstant(*old);
  }
  PassOptions options{.checksNewNodes = true};
  if (GENERATE(false, true)) options.outputSlices = {{"y", ":,-1"}};
  const auto original = cloneModel(*model);
  const PassReport report = runPasses(*model, options);
  CHECK(compareModels(*original, *model, {}, {}, report.intendedChanges).failure == "");
  CHECK(constantBytesOf(*model) < table->byteSize() + 1000);
  forEachNode(model->graph(), [&](const Node& node) {
    if (node.is(Op::Gemm) && !options.outputSlices.empty())
      CHECK(node.input(0)->shape()->front().name() == "N");
  });
}

}  // namespace
}  // namespace onnxopt::testing
