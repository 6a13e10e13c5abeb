// Names that something outside the IR depends on.

#include <catch2/generators/catch_generators.hpp>

#include "ir/clone.h"
#include "passes/pipeline/registry.h"
#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

onnx::GraphProto optimizedGraph(const onnx::ModelProto& proto) {
  const auto model = modelOf(proto);
  runPasses(*model, {});
  return protoFromBytes(serializeModel(*model)).graph();
}

void annotate(onnx::GraphProto& graph, const std::string& tensor, const std::string& scale) {
  onnx::TensorAnnotation& annotation = *graph.add_quantization_annotation();
  annotation.set_tensor_name(tensor);
  onnx::StringStringEntryProto& parameter = *annotation.add_quant_parameter_tensor_names();
  parameter.set_key("SCALE_TENSOR");
  parameter.set_value(scale);
}

void shard(onnx::NodeProto& node, const std::string& tensor) {
  onnx::NodeDeviceConfigurationProto& configuration = *node.add_device_configurations();
  configuration.set_configuration_id("two");
  configuration.add_sharding_spec()->set_tensor_name(tensor);
}

TEST_CASE("the body of a custom operator keeps the names of its interface", "[io]") {
  const onnx::GraphProto graph = optimizedGraph(protoOf(R"(g (float[2] ids) => (float[2] logits) {
    logits = local.Search<step = body (float[2] ids) => (float[2] logits) { n = Neg(ids)  logits = Identity(n) }>(ids)
  })"));
  const onnx::GraphProto& body = graph.node(0).attribute(0).g();
  CHECK(body.input(0).name() == "ids");
  CHECK(body.output(0).name() == "logits");
  CHECK(body.node_size() == 1);
}

TEST_CASE("annotated values keep their names and their numbers", "[io]") {
  onnx::ModelProto proto = protoOf(R"(g (float[1,2] x) => (float[1,2] y)
    <float[2,2] w = {1,2,3,4}, float two = {2}, float scale = {2}, float other = {2}> {
    a = Identity(x)  b = MatMul(a, w)  y = Mul(b, two) })");
  annotate(*proto.mutable_graph(), "w", "scale");
  annotate(*proto.mutable_graph(), "a", "other");
  annotate(*proto.mutable_graph(), "gone", "scale");
  const onnx::GraphProto graph = optimizedGraph(proto);
  REQUIRE(graph.quantization_annotation_size() == 2);
  std::map<std::string, std::string> stored;
  for (const onnx::TensorProto& tensor : graph.initializer())
    stored[tensor.name()] = tensor.raw_data();
  CHECK(stored.at("w") ==
        Tensor::fromInts(DType::Int32, {4}, Ints{0x3f800000, 0x40000000, 0x40400000, 0x40800000})
            ->bytes()
            ->view());
  CHECK((stored.contains("scale") && stored.contains("other")));
  CHECK(graph.node(0).output(0) == "a");
  CHECK(graph.node_size() == 3);
}

TEST_CASE("a sharding spec names an operand of its node", "[io]") {
  onnx::ModelProto proto =
      protoOf("g (float[2] x) => (float[2] y) { a = Identity(x)  y = Neg(a) }", 11);
  shard(*proto.mutable_graph()->mutable_node(1), "a");
  shard(*proto.mutable_graph()->mutable_node(1), "gone");
  const onnx::NodeProto node = optimizedGraph(proto).node(1);
  CHECK(node.input(0) == "a");
  CHECK(node.device_configurations(0).sharding_spec(0).tensor_name() == "a");
  CHECK(node.device_configurations(1).sharding_spec_size() == 0);
}

TEST_CASE("the option --value-info chooses the shapes that are saved", "[io]") {
  const auto namesSaved = [](ValueInfo choice) {
    const auto model = modelOf(protoOf(R"(g (float[B,S,4] x) => (float[?,?,4] y)
      <int64[1] zero = {0}, int64[1] three = {3}> {
      a = Slice(x, zero, three)  b = Sin(a)  y = Add(a, b) })"));
    runPasses(*model, {.valueInfo = choice});
    const onnx::GraphProto graph = protoFromBytes(serializeModel(*model)).graph();
    if (graph.value_info().empty()) return std::string("nothing");
    const auto& dims = graph.value_info(0).type().tensor_type().shape().dim();
    return dims[0].dim_param().substr(0, 3) + "," + dims[1].dim_param() + "," +
           std::to_string(dims[2].dim_value());
  };
  CHECK(namesSaved(ValueInfo::All) == "min,S,4");
  CHECK(namesSaved(ValueInfo::Safe) == ",,4");
  CHECK(namesSaved(ValueInfo::None) == "nothing");
}

TEST_CASE("sizes that only share a name are saved apart", "[io]") {
  const auto model = modelOf(protoOf(R"(g (float[N,M] x, float[N,M] z) => (float[?,?] y) {
    a = Sin(x)  b = Cos(z)  c = Add(a, b)  y = Tanh(c) })"));
  const ValueInfo choice = GENERATE(ValueInfo::Safe, ValueInfo::None);
  runPasses(*model, {.valueInfo = choice});
  const onnx::GraphProto graph = protoFromBytes(serializeModel(*model)).graph();
  REQUIRE(graph.value_info_size() == (choice == ValueInfo::Safe ? 3 : 2));
  const auto rowsOf = [&](int value) {
    return graph.value_info(value).type().tensor_type().shape().dim(0).dim_param();
  };
  CHECK(rowsOf(0).starts_with("unk__"));
  CHECK(rowsOf(1).starts_with("unk__"));
  CHECK(rowsOf(0) != rowsOf(1));
  if (choice == ValueInfo::Safe) CHECK(rowsOf(2).empty());
}

TEST_CASE("sizes that only share a name stay apart in a copy of the model", "[io]") {
  const auto model = modelOf(protoOf(R"(g (float[N] x, float[N] u, float[N] v) => (float[?] y) {
    a = Mul(x, u)  b = Mul(x, v)  y = Concat<axis = 0>(a, b) })"));
  runPasses(*model, {.valueInfo = GENERATE(ValueInfo::All, ValueInfo::Safe)});
  // A copy, which is what verification runs, has lost the expressions for the broadcast sizes.
  const onnx::GraphProto graph = protoFromBytes(serializeModel(*cloneModel(*model))).graph();
  const auto sizeOf = [&](int value) {
    return graph.value_info(value).type().tensor_type().shape().dim(0).dim_param();
  };
  CHECK(sizeOf(0).starts_with("unk__"));
  CHECK(sizeOf(1).starts_with("unk__"));
  CHECK(sizeOf(0) != sizeOf(1));
}

TEST_CASE("nothing is written once a file that was read has changed", "[io]") {
  for (const char* changed : {"in.onnx", "in.data"}) {
    const Scratch folder;
    writeExternalModel(folder / "in.onnx", "in.data", {pattern(20'000, 1)});
    const auto model = loadModel(folder / "in.onnx");
    writeFile(folder / changed, readFile(folder / changed) + "more");
    CHECK_THROWS_WITH(saveModel(*model, folder / "out.onnx"),
                      ContainsSubstring(std::string(changed) + " changed"));
    CHECK_FALSE(fs::exists(folder / "out.onnx"));
  }
}

TEST_CASE("a syntax error names the function that it is in", "[io]") {
  CHECK_THROWS_WITH(
      parseModelText(
          R"(<ir_version: 8> g () => () {} <domain: "d"> swish (x) => (y) { y = Neg(x })"),
      ContainsSubstring("in the function 'swish'"));
}

TEST_CASE("text may begin with a byte order mark", "[io]") {
  CHECK(parseModelText("\xEF\xBB\xBF<ir_version: 8, opset_import: [\"\" : 17]> g (float x) => "
                       "(float y) { y = Neg(x) }")
            ->graph()
            .nodeCount() == 1);
}

}  // namespace
}  // namespace onnxopt::testing::io
