#include <onnx/onnx_pb.h>

#include <catch2/catch_test_macros.hpp>

#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/io/text/parser.h"
#include "passes/surgery/interface_edits.h"
#include "passes/surgery/strip.h"

namespace onnxopt::testing {
namespace {

template <typename Message>
void addRemarks(Message& message) {
  message.set_doc_string("secret");
  message.add_metadata_props()->set_key("secret");
}

TEST_CASE("Stripping leaves only the metadata of the model", "[surgery]") {
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(io::compileText(R"(
    <ir_version: 10, opset_import: ["": 18, "local": 1], metadata_props: ["labels": "kept"]>
    g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}, float[2] a> {
      a = local.f(x)
      y = If(c) <then_branch = t () => (float[2] p) { p = Add(a, w) },
                 else_branch = e () => (float[2] q) { q = Constant<value = float[2] {3, 4}>() }>
    }
    <domain: "local", opset_import: ["": 18]> f (x) => (y) { y = Neg(x) })")));
  const std::string bare = serializeModel(*parseModel(proto.SerializeAsString()));

  onnx::GraphProto& graph = *proto.mutable_graph();
  proto.set_doc_string("secret");
  graph.set_doc_string("secret");
  addRemarks(*graph.mutable_input(0));
  addRemarks(*graph.mutable_output(0));
  addRemarks(*graph.mutable_value_info(0));
  addRemarks(*graph.mutable_initializer(0));
  addRemarks(*graph.mutable_node(0));
  addRemarks(*proto.mutable_functions(0));
  addRemarks(*proto.mutable_functions(0)->mutable_node(0));
  onnx::AttributeProto& branch = *graph.mutable_node(1)->mutable_attribute(1);
  branch.set_doc_string("secret");
  addRemarks(*branch.mutable_g()->mutable_node(0));
  addRemarks(*branch.mutable_g()->mutable_node(0)->mutable_attribute(0)->mutable_t());

  const auto model = parseModel(proto.SerializeAsString());
  CHECK(surgery::stripModel(*model) > 0);
  CHECK(serializeModel(*model) == bare);
  CHECK(bare.find("kept") != std::string::npos);
  CHECK(surgery::stripModel(*model) == 0);
}

TEST_CASE("A quantization annotation follows its renamed input", "[surgery]") {
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(io::compileText(R"(<ir_version: 10, opset_import: ["": 18]>
    g (float[2] x, float s) => (float[2] y) { y = Mul(x, s) })")));
  onnx::TensorAnnotation& annotation = *proto.mutable_graph()->add_quantization_annotation();
  annotation.set_tensor_name("x");
  annotation.add_quant_parameter_tensor_names()->set_value("s");

  const auto model = parseModel(proto.SerializeAsString());
  surgery::applyFinalEdits(*model, {.newNames = {{"x", "pixels"}, {"s", "scale"}}});
  REQUIRE(proto.ParseFromString(serializeModel(*model)));
  REQUIRE(proto.graph().quantization_annotation_size() == 1);
  CHECK(proto.graph().quantization_annotation(0).tensor_name() == "pixels");
  CHECK(proto.graph().quantization_annotation(0).quant_parameter_tensor_names(0).value() ==
        "scale");
}

}  // namespace
}  // namespace onnxopt::testing
