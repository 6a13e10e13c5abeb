#include <google/protobuf/unknown_field_set.h>
#include <onnx/checker.h>

#include <catch2/generators/catch_generators_range.hpp>

#include "ir/io/text/text.h"
#include "ir/structure.h"
#include "passes/pipeline/registry.h"
#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

std::string wireField(int number, const std::string& payload) {
  google::protobuf::UnknownFieldSet fields;
  fields.AddLengthDelimited(number, payload);
  std::string bytes;
  REQUIRE(fields.SerializeToString(&bytes));
  return bytes;
}

/// Drops the empty domains that the text parser spells out, and that saving leaves out.
template <typename Body>
void tidy(Body& body) {
  for (onnx::NodeProto& node : *body.mutable_node()) {
    if (node.domain().empty()) node.clear_domain();
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) tidy(*attribute.mutable_g());
    }
  }
}

void checkUnchanged(onnx::ModelProto proto) {
  tidy(*proto.mutable_graph());
  for (onnx::FunctionProto& function : *proto.mutable_functions()) tidy(function);
  CHECK(roundTrip(proto).SerializeAsString() == proto.SerializeAsString());
}

onnx::ModelProto savedAndChecked(Model& model) {
  onnx::ModelProto proto = protoFromBytes(serializeModel(model));
  onnx::checker::check_model(proto);
  return proto;
}

const onnx::GraphProto& branch(const onnx::GraphProto& graph, int node, int attribute) {
  return graph.node(node).attribute(attribute).g();
}

TEST_CASE("raw data of every element type survives", "[io]") {
  const auto dtype = static_cast<DType>(GENERATE(range(1, 27)));
  if (dtype == DType::String) return;
  onnx::ModelProto proto = weightsModel({pattern(*byteSizeOf(dtype, Ints{3, 3}), 1)});
  weight(proto, 0).set_data_type(static_cast<int>(dtype));
  weight(proto, 0).set_dims(0, 3);
  weight(proto, 0).add_dims(3);
  CHECK(roundTrip(proto).graph().initializer(0).SerializeAsString() ==
        weight(proto, 0).SerializeAsString());
}

TEST_CASE("typed fields become raw data", "[io]") {
  using namespace std::string_literals;
  const auto [declaration, bytes] = GENERATE(table<std::string, std::string>({
      {"float[1] w = {1}", "\0\0\x80\x3F"s},
      {"double[1] w = {1}", "\0\0\0\0\0\0\xF0\x3F"s},
      {"complex64[1] w = {1, -2}", "\0\0\x80\x3F\0\0\0\xC0"s},
      {"int8[2] w = {-1, 2}", "\xFF\2"s},
      {"uint16[1] w = {65534}", "\xFE\xFF"s},
      {"int32[1] w = {-2}", "\xFE\xFF\xFF\xFF"s},
      {"int64[1] w = {-2}", "\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF"s},
      {"uint32[1] w = {4294967295}", "\xFF\xFF\xFF\xFF"s},
      {"bool[3] w = {0, 1, 256}", "\0\1\1"s},
      {"float16[1] w = {15360}", "\0\x3C"s},
      {"float8e5m2[2] w = {60, 255}", "\x3C\xFF"s},
      {"int4[3] w = {33, 3}", "\x21\3"s},
      {"float[0] w = {}", ""s},
  }));
  INFO(declaration);
  const onnx::ModelProto saved = roundTrip(protoOf("g () => (w) <" + declaration + "> {}"));
  CHECK(saved.graph().initializer(0).raw_data() == bytes);
}

TEST_CASE("tensors that we cannot read pass through and equal nothing", "[io]") {
  onnx::ModelProto proto =
      protoOf("g () => (int8[2] a) <int8[2] a = {1, 2}, int8[2] b = {3, 4}> {}");
  SECTION("a newer type in a typed field") {
    for (const int i : {0, 1}) weight(proto, i).set_data_type(99);
  }
  SECTION("stripped of their data") {
    for (const int i : {0, 1}) weight(proto, i).clear_int32_data();
  }
  checkUnchanged(proto);
  const auto model = modelOf(proto);
  CHECK_FALSE(sameContents(*model->constants()[0]->constant(), *model->constants()[1]->constant()));
}

TEST_CASE("strings, sequences, maps, optionals and odd dimensions survive", "[io]") {
  onnx::ModelProto proto = protoOf(R"(
    g (seq(float[N]) s, map(int64, float) m, optional(int32[]) o, sparse_tensor(float[2]) p,
       float[N, ?, -1, 3] x, float[] anyRank, float scalar) => (seq(float[N]) s, string[2] words)
      <string[2] words = {"a", ""}> {})");
  onnx::TypeProto& type = *proto.mutable_graph()->mutable_input(4)->mutable_type();
  type.set_denotation("IMAGE");
  type.mutable_tensor_type()->mutable_shape()->mutable_dim(0)->set_denotation("DATA_BATCH");
  checkUnchanged(proto);
  CHECK(toString(modelOf(proto)->graph().inputs()[4]->type) == "float[N, ?, ?, 3]");
}

TEST_CASE("every kind of attribute survives", "[io]") {
  onnx::ModelProto proto = protoOf(R"(
    g (float x) => (float y) {
      [call] y, "" = local.Op:variant <i = -5, f = 0.25, s = "text", is = [1, -1], fs = [0.5, -0.0],
          ss = ["a", ""], none: ints = [], tp = float[N], body = b () => (float r) { r = Neg(x) }>
          (x, "", x)
    })");
  const TensorProto tensor = weightsModel({"abc"}).graph().initializer(0);
  onnx::SparseTensorProto sparse;
  *sparse.mutable_values() = *sparse.mutable_indices() = tensor;
  sparse.add_dims(9);
  const auto add = [&](const char* name, AttributeProto::AttributeType type) {
    AttributeProto* attribute = proto.mutable_graph()->mutable_node(0)->add_attribute();
    attribute->set_name(name);
    attribute->set_type(type);
    return attribute;
  };
  *add("t", AttributeProto::TENSOR)->mutable_t() = tensor;
  *add("ts", AttributeProto::TENSORS)->add_tensors() = tensor;
  *add("sp", AttributeProto::SPARSE_TENSOR)->mutable_sparse_tensor() = sparse;
  *add("sps", AttributeProto::SPARSE_TENSORS)->add_sparse_tensors() = sparse;
  add("gs", AttributeProto::GRAPHS)->add_graphs()->set_name("empty");
  *proto.mutable_graph()->add_sparse_initializer() = sparse;
  checkUnchanged(proto);
}

TEST_CASE("functions survive", "[io]") {
  checkUnchanged(protoOf(R"(
    g (float x) => (float y) { y = local.F <alpha = 2.0> (x) }
    <domain: "local", opset_import: ["" : 21], doc_string: "leaks", overload: "v2">
    F <alpha, beta = 3> (float a) => (float b) { b = LeakyRelu <alpha: float = @alpha> (a) })"));
}

TEST_CASE("a function's subgraph gets Constant nodes for its initializers", "[io]") {
  const auto model = modelOf(protoOf(R"(
    g (bool c) => (float y) { y = local.F(c) }
    <domain: "local", opset_import: ["" : 21]>
    F (c) => (y) {
      y = If <then_branch = t () => (float a) <float one = {1}> { a = Neg(one) },
              else_branch = e () => (float two) <float two = {2}> {}> (c)
    })"));
  CHECK(model->constants().empty());
  const onnx::ModelProto saved = savedAndChecked(*model);
  CHECK(saved.functions(0).node(0).attribute(0).g().node(0).op_type() == "Constant");
}

TEST_CASE("unknown fields and metadata survive at every level", "[io]") {
  onnx::ModelProto proto = protoOf(R"(
    g (float[N] x) => (float[N] y) <string w = {"w"}, float[N] t> {
      t = Elu <alpha = 2.0> (x)
      y = local.F(t, w)
    }
    <domain: "local", opset_import: ["" : 21]>
    F (a, unused) => (b) { b = Neg(a) })");
  onnx::GraphProto& graph = *proto.mutable_graph();
  auto& tensorType = *graph.mutable_input(0)->mutable_type()->mutable_tensor_type();
  const std::initializer_list<google::protobuf::MessageLite*> holders{
      &proto,
      proto.mutable_opset_import(0),
      proto.mutable_functions(0),
      &graph,
      graph.mutable_node(0),
      graph.mutable_node(0)->mutable_attribute(0),
      graph.mutable_initializer(0),
      graph.mutable_input(0),
      graph.mutable_output(0),
      graph.mutable_value_info(0),
      graph.mutable_input(0)->mutable_type(),
      &tensorType,
      tensorType.mutable_shape(),
      tensorType.mutable_shape()->mutable_dim(0)};
  for (auto* holder : holders) REQUIRE(holder->MergeFromString(wireField(1000, "keep")));
  graph.mutable_node(1)->add_metadata_props()->set_key("source");
  graph.mutable_node(1)->set_doc_string("a call");
  proto.set_producer_name("test");
  proto.add_training_info()->mutable_algorithm()->set_name("step");
  checkUnchanged(proto);
  CHECK(modelOf(proto)->hasTrainingInfo);
}

TEST_CASE("fields may be packed, repeated and in any order", "[io]") {
  const std::string attribute = wireField(8, "\1\2") + "\x40\3" + wireField(1, "axes");
  const std::string node = wireField(5, attribute) + wireField(4, "Op") + wireField(7, "local") +
                           wireField(2, "y") + wireField(1, "w");
  const std::string one("\0\0\x80\x3F", 4);
  const std::string tensor =
      "\x25" + one + wireField(4, one) + wireField(8, "w") + "\x10\1" + wireField(1, "\2");
  const auto model =
      parseModel(wireField(7, wireField(1, node)) + protoOf("g () => (y) {}").SerializeAsString() +
                 wireField(7, wireField(5, tensor)));
  const Node& only = *model->graph().firstNode();
  CHECK(*only.attribute<Ints>("axes") == Ints{1, 2, 3});
  CHECK(only.input(0)->constant()->toDoubles() == std::vector{1.0, 1.0});
}

TEST_CASE("the domain ai.onnx is the default one", "[io]") {
  onnx::ModelProto proto = protoOf("g (float x) => (float y) { y = ai.onnx.Neg(x) }");
  proto.mutable_opset_import(0)->set_domain("ai.onnx");
  CHECK(modelOf(proto)->graph().firstNode()->is(Op::Neg));
  CHECK(roundTrip(proto).opset_import(0).domain().empty());
}

TEST_CASE("nodes are sorted, also behind what their subgraphs capture", "[io]") {
  const auto model = modelOf(protoOf(R"(
    g (bool c, float x) => (float y) {
      y = If <then_branch = t () => (float a) { a = Neg(b)  b = Abs(late) },
              else_branch = e () => (float late) {}> (c)
      late = Exp(x)
    })"));
  CHECK(savedAndChecked(*model).graph().node(0).op_type() == "Exp");
}

TEST_CASE("an initializer that is also an input is a default from IR version 4", "[io]") {
  const std::string text = "g (float x, float w = {2}) => (float y) { y = Add(x, w) }";
  const auto modern = modelOf(protoOf(text, 4));
  CHECK(modern->graph().inputs()[1]->defaultValue() != nullptr);
  CHECK(modern->constants().empty());
  const auto ancient = modelOf(protoOf(text, 3));
  CHECK(ancient->graph().inputs().size() == 1);
  CHECK(ancient->constants().size() == 1);
  for (Model* model : {modern.get(), ancient.get()}) {
    const onnx::ModelProto saved = savedAndChecked(*model);
    CHECK(saved.graph().input_size() == 2);
    CHECK(saved.graph().initializer_size() == 1);
  }
}

TEST_CASE("a constant goes into the innermost graph that encloses its readers", "[io]") {
  const auto model = modelOf(protoOf(R"(
    g (bool c) => (float y) <float unread = {3}> {
      one = Constant <value = float {1}> ()
      both = Constant <value = float {2}> ()
      y = If <then_branch = t () => (float a) { a = Add(one, both) },
              else_branch = e () => (float b) { b = Neg(both) }> (c)
    })"));
  liftConstantNodes(model->graph());
  const onnx::ModelProto saved = savedAndChecked(*model);
  CHECK(saved.graph().initializer_size() == 2);
  CHECK(branch(saved.graph(), 0, 0).initializer(0).name() == "one");
  model->irVersion = 3;
  CHECK(savedAndChecked(*model).graph().initializer_size() == 3);
}

TEST_CASE("an initializer that a subgraph took from the main graph stays there", "[io]") {
  const auto model = modelOf(protoOf(R"(
    g (bool c, float x) => (float y) <float w = {1}> {
      y = If <then_branch = t () => (float a) { a = Add(x, w) },
              else_branch = e () => (float b) { b = Neg(x) }> (c)
    })"));
  CHECK(savedAndChecked(*model).graph().initializer_size() == 1);
}

TEST_CASE("an integer divisor stays out of the branch that divides by it", "[io]") {
  const auto model = modelOf(protoOf(R"(
    g (bool c, int64 x) => (int64 y) {
      y = If <then_branch = t () => (int64 a) <int64 zero = {0}> { a = Div(x, zero) },
              else_branch = e () => (int64 b) <int64 nought = {0}> { b = Div(nought, x) }> (c)
    })"));
  runPasses(*model, {.passes = {"work-around-faults"}});
  const onnx::ModelProto saved = savedAndChecked(*model);
  REQUIRE(saved.graph().initializer_size() == 1);
  CHECK(saved.graph().initializer(0).name() == "zero");
}

TEST_CASE("an inner name shadows an outer one, and is changed on saving", "[io]") {
  const auto model = modelOf(protoOf(R"(
    g (bool c, float x) => (float y) {
      y = If <then_branch = t () => (float y) <float x = {1}> { y = Neg(x) },
              else_branch = e () => (float y) { y = Neg(x) }> (c)
    })"));
  const onnx::ModelProto saved = savedAndChecked(*model);
  const onnx::GraphProto& inner = branch(saved.graph(), 0, 0);
  CHECK(inner.node(0).input(0) == inner.initializer(0).name());
  CHECK(inner.node(0).input(0) != "x");
  CHECK(branch(saved.graph(), 0, 1).node(0).input(0) == "x");
}

TEST_CASE("only the names of the main graph's inputs and outputs are binding", "[io]") {
  const auto model = modelOf(protoOf(R"(
    g (float x) => (float y, float y, float z) {
      [n] a = Neg(x)  [n] t0 = Abs(a)  [n_1] b = Exp(t0)  y = Sin(b)  z = Cos(b)
    })"));
  Graph& graph = model->graph();
  graph.name.clear();
  graph.firstNode()->output()->name = "y";
  graph.output(0)->name = "x";
  graph.returnNode().setInput(2, graph.output(0));
  const onnx::GraphProto saved = savedAndChecked(*model).graph();
  CHECK(saved.node(0).output(0) == "t1");
  CHECK(saved.node(1).output(0) == "t0");
  CHECK(saved.node(1).name() == "n_2");
  CHECK(saved.node(2).name() == "n_1");
  CHECK(saved.output(0).name() + saved.output(1).name() + saved.output(2).name() == "yyz");
}

TEST_CASE("value_info names only dimensions that mean what they say", "[io]") {
  const auto model =
      modelOf(protoOf("g (float[a, b] x) => (float[?, ?] y) { t = Neg(x)  y = Abs(t) }"));
  DimTable& dims = model->dims();
  const Dim a = dims.symbol("a");
  Value& x = *model->graph().inputs()[0];
  (*x.type.shape)[1] = (*x.declared->type.shape)[1] = dims.symbol((a + 1).toString());
  model->graph().firstNode()->output()->type = {
      .dtype = DType::Float, .shape = Dims{7, a, a * 2, a + 1, dims.freshDimension()}};
  const onnx::ModelProto saved = savedAndChecked(*model);
  const auto& shape = saved.graph().value_info(0).type().tensor_type().shape();
  CHECK(shape.dim(0).dim_value() == 7);
  CHECK(shape.dim(1).dim_param() == "a");
  CHECK(shape.dim(2).dim_param() == (a * 2).toString());
  CHECK_FALSE(shape.dim(3).has_dim_param());
  CHECK_FALSE(shape.dim(4).has_dim_param());
}

TEST_CASE("text holds every number and name exactly", "[io][text]") {
  const Scratch scratch;
  onnx::ModelProto proto = protoOf(R"(
    g (float[N, ?] "in:0", seq(map(int64, float[])) "float", bool c = {1}) => (float[] y)
      <float[5] f = {0.1, 16777215, -0.0, -inf, nan}, double d = {0.1234567890123456789},
       float16[1] h = {15361}, int8[2] i = {-128, 127}, uint64 u = {18446744073709551615},
       int4[3] n = {33, 3}, complex64 z = {1, 2}, string[2] s = {"a\"b\\", ""},
       float[2] gone = ["location": "absent.data"]> {
      ["/layer/Op"] a, "" = local.F <alpha = 1e-7, none: floats = [], t = int64[1] {-1}> ("in:0", "", f)
      y = If <then_branch = t () => (float[] p) { p = Neg(a) }, else_branch = e () => (a) {}> (c)
    }
    <domain: "local", opset_import: ["" : 21]>
    F <alpha, beta = 2.0> (a) => (b) { b = Elu <alpha: float = @alpha> (a) })");
  auto& shape = *proto.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type();
  shape.mutable_shape()->mutable_dim(0)->set_dim_param("past + 1");
  proto.add_metadata_props()->set_key("line\nbreak");
  proto.mutable_metadata_props(0)->set_value("");
  const auto model = modelOf(proto);
  saveModel(*model, scratch / "model.onnxtxt");
  CHECK_THAT(readFile(scratch / "model.onnxtxt"), ContainsSubstring("{0.1, 1.6777215e+07, -0.0,"));
  CHECK(protoFromBytes(serializeModel(*loadModel(scratch / "model.onnxtxt"))).SerializeAsString() ==
        protoFromBytes(serializeModel(*model)).SerializeAsString());
}

TEST_CASE("text that would lose something is refused", "[io][text]") {
  const Scratch scratch;
  onnx::ModelProto proto =
      protoOf("g (float x) => (float y) <float w = {1}> { [n] y = Add(x, w) }");
  std::string cause = "exactly";
  SECTION("a node's doc_string") {
    proto.mutable_graph()->mutable_node(0)->set_doc_string("note");
    cause = "the node 'n'";
  }
  SECTION("an unknown field") { REQUIRE(proto.MergeFromString(wireField(1000, "keep"))); }
  SECTION("a subnormal number") { weight(proto, 0).set_raw_data(std::string("\1\0\0\0", 4)); }
  SECTION("the payload of a NaN") { weight(proto, 0).set_raw_data("\1\1\xC1\x7F"); }
  CHECK_THROWS_WITH(saveModel(*modelOf(proto), scratch / "m.onnxtxt"), ContainsSubstring(cause));
  CHECK(fs::is_empty(scratch.path()));
}

TEST_CASE("text for people abridges long tensors", "[io][text]") {
  const std::string text =
      toText(*modelOf(weightsModel({"\1\2", pattern(99, 1), pattern(99999, 2)})));
  CHECK_THAT(text, ContainsSubstring("uint8[2] w0 = {1, 2}") && ContainsSubstring(", ...}"));
  CHECK(text.size() < 1000);
}

}  // namespace
}  // namespace onnxopt::testing::io
