#include <catch2/generators/catch_generators.hpp>

#include "ir/support/error.h"
#include "passes/runtime/ort_packed_weights.h"
#include "tests/support/scratch.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

constexpr uint64_t kWeightBytes = 96 * 96 * 4;
const PassOptions kPacking{.passes = {"fold-constants", "prepack"}};

std::unique_ptr<Model> modelWithWeight(const std::string& nodes) {
  auto model = modelWithGraph(R"((float[N,96] x, bool c, float[96,96] w) => (y)
    <int64[1] top = {0}, int64[1] middle = {48}, int64[1] bottom = {96}> {)" +
                              nodes + "}");
  fillLastInput(*model);
  return model;
}

std::string branches(const std::string& thenNodes, const std::string& elseNodes) {
  return "y = If(c) <then_branch = a () => (float[N,96] p) {" + thenNodes +
         "}, else_branch = b () => (float[N,96] q) {" + elseNodes + "}>";
}

const Tensor& weightOf(const Model& model) {
  return *model.graph().lastNode()->input(1)->constant();
}

/// The bytes that the first packed entry of `tensor` refers to. Empty if it has none.
std::string packedBytesOf(const Tensor& tensor, const std::filesystem::path& folder) {
  for (const auto& [key, entry] : tensor.reference()->entries) {
    if (key != "prepacked_0") continue;
    const size_t offset = std::stoul(entry.substr(entry.find('|') + 1));
    const size_t length = std::stoul(entry.substr(entry.find(';') + 1));
    return readFile(folder / tensor.reference()->location).substr(offset, length);
  }
  return {};
}

}  // namespace

TEST_CASE("a weight is laid out once, and the original released", "[prepack]") {
  const auto [nodes, left] = GENERATE(table<std::string, std::string>({
      {"t = Transpose(w)  y = MatMul(x, t)", "MatMul"},
      {"t = Transpose(w)  u = Transpose(w)  h = MatMul(x, t)  y = MatMul(h, u)", "MatMul MatMul"},
      {branches("t = Transpose(w)  p = MatMul(x, t)", "u = Transpose(w)  q = Gemm(x, u)"),
       "MatMul Gemm If"},
      {R"(a = Slice(w, top, middle)  b = Slice(w, middle, bottom)  r = Concat<axis = 0>(b, a)
          y = MatMul(x, r))",
       "MatMul"},
      {R"(a = Slice(w, top, middle)  b = Slice(w, middle, bottom)  s = Transpose(a)
          t = Transpose(b)  p = MatMul(x, s)  q = MatMul(x, t)  y = Mul(p, q))",
       "MatMul MatMul Mul"},
      {"h = Gemm<transB = 1>(x, w)  y = Gemm<transB = 1>(h, w)", "Gemm Gemm"},
  }));
  CAPTURE(nodes);
  const auto model = modelWithWeight(nodes);
  const PassReport report = runAndCompare(*model, kPacking);
  CHECK(operatorsOf(*model) == left);
  CHECK(constantBytesOf(*model) < kWeightBytes + 100);
  CHECK(report.figures.at("bytes_packed") >= kWeightBytes);
  CHECK(report.figures.at("bytes_released") >= report.figures.at("bytes_packed"));

  const auto untouched = modelWithWeight(nodes);
  const std::string before = operatorsOf(*untouched);
  runPasses(*untouched, {.passes = {"fold-constants"}});
  CHECK(operatorsOf(*untouched) == before);
}

TEST_CASE("a tied weight is never stored twice", "[prepack]") {
  const std::string nodes =
      GENERATE(as<std::string>(), "t = Transpose(w)  h = MatMul(x, w)  y = MatMul(h, t)",
               "t = Transpose(w)  h = MatMul(x, t)" + branches("p = MatMul(h, w)", "q = Neg(h)"),
               "h = Gemm<transB = 1>(x, w)  y = Gemm(h, w)",
               "h = Gemm<alpha = 2.0>(x, w)  y = Gemm<alpha = 3.0>(h, w)",
               "t = Transpose(w)  n = Neg(w)  h = MatMul(x, n)  y = MatMul(h, t)");
  CAPTURE(nodes);
  const auto model = modelWithWeight(nodes);
  const PassReport report = runAndCompare(*model, kPacking);
  CHECK(constantBytesOf(*model) < kWeightBytes + 100);
  CHECK_FALSE(report.figures.contains("bytes_packed"));
}

TEST_CASE("prepack skips missing data", "[prepack]") {
  const auto model = modelWithGraph(R"((float[N,96] x) => (y)
    <float[96,96] v = ["location": "absent"], float[96,96] w = ["location": "absent"]> {
    t = Transpose(v)  h = MatMul(x, t)  y = Gemm<transB = 1>(h, w) })");
  const PassReport report = runPasses(*model, kPacking);
  CHECK(operatorsOf(*model) == "Transpose MatMul Gemm");
  CHECK(report.skipped.at("their data is missing") == 2);
}

TEST_CASE("the runtime's packed copies are written, and never left stale", "[prepack]") {
  const Scratch folder;
  const auto model = modelWithWeight("y = MatMul(x, w)");
  model->spillFolder = folder.path();
  const PackedSave result = saveForOnnxRuntime(*model, folder / "packed.onnx");
  CHECK(result.weights == 1);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 2);

  const auto packed = loadModel(folder / "packed.onnx");
  CHECK(sameContents(weightOf(*packed), weightOf(*model)));
  const std::string bytes = packedBytesOf(weightOf(*packed), folder.path());
  REQUIRE(bytes.size() == result.bytes);
  REQUIRE(bytes.size() >= kWeightBytes);
  // The first element is first in any layout.
  CHECK(bytes.starts_with(weightOf(*model).bytes(0, 4)->view()));

  saveModel(*packed, folder / "beside.onnx", {.externalData = ExternalData::Share});
  CHECK((packedBytesOf(weightOf(*loadModel(folder / "beside.onnx")), folder.path()) == bytes));
  saveModel(*packed, folder / "away/m.onnx");
  CHECK(packedBytesOf(weightOf(*loadModel(folder / "away/m.onnx")), folder / "away").empty());
  saveForOnnxRuntime(*packed, folder / "again.onnx");
  CHECK((packedBytesOf(weightOf(*loadModel(folder / "again.onnx")), folder.path()) == bytes));
}

TEST_CASE("a model that cannot be packed leaves no file", "[prepack]") {
  const Scratch folder;
  const auto model = modelWithGraph(GENERATE(
      R"((float[2] x) => (y) <float[2,2] w = ["location": "absent"]> { y = MatMul(x, w) })",
      "(float[2] x) => (y) { y = Unheard(x) }"));
  model->spillFolder = folder.path();
  CHECK_THROWS_AS(saveForOnnxRuntime(*model, folder / "out.onnx"), Error);
  CHECK(std::filesystem::is_empty(folder.path()));
}

}  // namespace onnxopt::testing
