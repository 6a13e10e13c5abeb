#include "passes/surgery/strip.h"

#include <onnx/onnx_pb.h>

#include <catch2/catch_test_macros.hpp>

#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/io/text/parser.h"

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

}  // namespace
}  // namespace onnxopt::testing
