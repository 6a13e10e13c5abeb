#include "tests/random/producer_styles.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <map>

namespace onnxopt::testing {
namespace {

std::vector<onnx::GraphProto*> bodiesIn(onnx::GraphProto& graph) {
  std::vector<onnx::GraphProto*> bodies;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) bodies.push_back(attribute.mutable_g());
    }
  }
  return bodies;
}

bool isInput(const onnx::GraphProto& graph, const onnx::TensorProto& tensor) {
  return std::ranges::count(graph.input(), tensor.name(), &onnx::ValueInfoProto::name) != 0;
}

onnx::NodeProto& prependNode(onnx::GraphProto& graph, const char* type, const std::string& output) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(type);
  node.add_output(output);
  auto& nodes = *graph.mutable_node();
  std::rotate(nodes.pointer_begin(), nodes.pointer_end() - 1, nodes.pointer_end());
  return node;
}

/// Moves the initializers of subgraphs outwards, by any number of levels.
void hoistInitializers(onnx::GraphProto& graph, Random& random) {
  for (onnx::GraphProto* body : bodiesIn(graph)) {
    hoistInitializers(*body, random);
    if (random.oneIn(4)) continue;
    for (onnx::TensorProto& tensor : *body->mutable_initializer()) {
      const std::string outer = fmt::format("outer{}_{}", graph.initializer_size(), tensor.name());
      prependNode(*body, "Identity", tensor.name()).add_input(outer);
      tensor.set_name(outer);
      *graph.add_initializer() = std::move(tensor);
    }
    body->clear_initializer();
  }
}

/// Turns some initializers into Constant nodes.
void useConstantNodes(onnx::GraphProto& graph, Random& random) {
  for (onnx::GraphProto* body : bodiesIn(graph)) useConstantNodes(*body, random);
  for (int i = graph.initializer_size(); i-- > 0;) {
    const onnx::TensorProto& tensor = graph.initializer(i);
    if (random.oneIn(3) || isInput(graph, tensor)) continue;
    onnx::AttributeProto& value = *prependNode(graph, "Constant", tensor.name()).add_attribute();
    value.set_name("value");
    value.set_type(onnx::AttributeProto::TENSOR);
    *value.mutable_t() = tensor;
    graph.mutable_initializer()->DeleteSubrange(i, 1);
  }
}

/// Numbers the values of each subgraph from 0, so that all graphs of one depth share their names.
void reuseNames(onnx::GraphProto& graph, std::map<std::string, std::string> names, int depth) {
  int count = 0;
  const auto define = [&](std::string& name) {
    if (depth > 0 && !name.empty()) name = names[name] = fmt::format("level{}_{}", depth, count++);
  };
  const auto refer = [&](std::string& name) {
    if (names.contains(name)) name = names.at(name);
  };
  for (auto& input : *graph.mutable_input()) define(*input.mutable_name());
  for (auto& tensor : *graph.mutable_initializer()) define(*tensor.mutable_name());
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    std::ranges::for_each(*node.mutable_input(), refer);
    std::ranges::for_each(*node.mutable_output(), define);
  }
  for (auto& output : *graph.mutable_output()) refer(*output.mutable_name());
  for (onnx::GraphProto* body : bodiesIn(graph)) reuseNames(*body, names, depth + 1);
}

void listAsInput(onnx::GraphProto& graph, const onnx::TensorProto& tensor) {
  onnx::ValueInfoProto& input = *graph.add_input();
  input.set_name(tensor.name());
  onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(tensor.data_type());
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const int64_t size : tensor.dims()) shape.add_dim()->set_dim_value(size);
}

/// In IR version 3 every initializer is listed as an input, and is still a constant.
void useOldestFormat(onnx::ModelProto& model) {
  onnx::GraphProto& graph = *model.mutable_graph();
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (!isInput(graph, tensor)) listAsInput(graph, tensor);
  }
  model.set_ir_version(3);
}

void annotate(onnx::ModelProto& model) try {
  onnx::shape_inference::InferShapes(model);
} catch (const std::exception&) {
  return;  // The trial will sift the model out.
}

}  // namespace

std::string inRandomStyle(const std::string& model, Random& random) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(model)) return model;
  onnx::GraphProto& graph = *proto.mutable_graph();
  if (random.oneIn(2)) hoistInitializers(graph, random);
  // An initializer that is listed as an input is a default, which the feeds override.
  if (random.oneIn(10) && graph.initializer_size() > 0) {
    const onnx::TensorProto& tensor = graph.initializer(random.below(graph.initializer_size()));
    if (tensor.data_type() == onnx::TensorProto::FLOAT) listAsInput(graph, tensor);
  }
  if (random.oneIn(4)) useConstantNodes(graph, random);
  if (random.oneIn(3)) reuseNames(graph, {}, 0);
  if (random.oneIn(12) && proto.functions().empty()) useOldestFormat(proto);
  if (random.oneIn(4)) annotate(proto);
  return proto.SerializeAsString();
}

}  // namespace onnxopt::testing
