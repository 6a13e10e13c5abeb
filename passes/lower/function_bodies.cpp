#include "passes/lower/function_bodies.h"

#include <onnx/defs/schema.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/ops/redefinitions.h"
#include "ir/opset/schema_check.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/cleanup/inline_functions.h"
#include "passes/lower/opset_change.h"

namespace onnxopt::lower {
namespace {

constexpr const char* kBodyDomain = "onnxopt.body";
/// Most of the older operators got their bodies in this opset.
constexpr int64_t kOpsetOfMostBodies = 18;

/// A model of `node` alone, with an input for each operand that it has.
onnx::ModelProto isolate(const Node& node) {
  Model model;
  model.irVersion = onnx::IR_VERSION;
  model.opsets = {{"", node.model().opset()}};
  Graph& graph = model.graph();
  Values inputs = node.inputs();
  for (Value*& input : inputs) {
    if (input == nullptr) continue;
    Type type = input->type;
    // Symbols belong to the node's own model.
    if (type.shape) std::ranges::replace_if(*type.shape, std::not_fn(&Dim::isConstant), Dim());
    input = graph.addInput("x" + std::to_string(graph.inputs().size()));
    input->type = std::move(type);
  }
  Node& copy = graph.addNode(node.op(), inputs, node.attributes(), node.outputCount());
  for (size_t i = 0; i < node.outputCount(); ++i) {
    if (node.output(i) != nullptr) {
      graph.addOutput(copy.output(i), {"y" + std::to_string(i)});
    } else {
      copy.omitOutput(i);
    }
  }
  onnx::ModelProto proto;
  if (!proto.ParseFromString(serializeModel(model))) throw Error("it has a damaged field");
  return proto;
}

/// The newest of `versions` that is not after `opset`, or 0.
int newestUpTo(const std::vector<int>& versions, int64_t opset) {
  int newest = 0;
  for (const int version : versions) newest = version <= opset ? std::max(newest, version) : newest;
  return newest;
}

/// Fills in the definition of the only node of `graph`, and returns the opset that it is written
/// in, or 0 if there is none.
int define(const onnx::GraphProto& graph, const onnx::OpSchema& schema, int64_t opset,
           onnx::FunctionProto& function) {
  if (const int version = newestUpTo(schema.function_opset_versions(), opset); version != 0) {
    function = *schema.GetFunction(version, /*validate=*/false);
    return version;
  }
  std::vector<onnx::TypeProto> types;
  for (int next = 0; const std::string& input : graph.node(0).input())
    types.push_back(input.empty() ? onnx::TypeProto() : graph.input(next++).type());
  const int version = newestUpTo(schema.context_dependent_function_opset_versions(), opset);
  const onnx::FunctionBodyBuildContextImpl context(graph.node(0), types);
  return version != 0 && schema.BuildContextDependentFunction(context, function, version) ? version
                                                                                          : 0;
}

/// A model that computes what `node` does without its operator, or null.
std::unique_ptr<Model> expansionOf(const Node& node) {
  const int64_t own = node.model().opset();
  const int64_t opset =
      isRedefinedBetween(node, own, kOpsetOfMostBodies) ? own : std::max(own, kOpsetOfMostBodies);
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(node.opName().type, static_cast<int>(opset), "");
  // The body of an older definition does not serve the types that a later one gained.
  if (schema == nullptr || !schemaViolation(node, std::min(opset, kNewestSchemaOpset)).empty())
    return nullptr;
  onnx::ModelProto proto = isolate(node);
  onnx::FunctionProto& function = *proto.add_functions();
  const int version = define(proto.graph(), *schema, opset, function);
  if (version == 0) return nullptr;

  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.has_type())
      *function.add_attribute_proto() = attribute.default_value;
  }
  // The function lists all of the operator's outputs, but may compute only those that are wanted.
  for (int i = 1; i < function.output_size(); ++i) {
    if (node.output(i) == nullptr) function.set_output(i, function.output(0));
  }
  function.set_name(node.opName().type);
  function.set_domain(kBodyDomain);
  function.clear_opset_import();
  proto.mutable_opset_import(0)->set_version(version);
  *function.add_opset_import() = proto.opset_import(0);
  proto.mutable_graph()->mutable_node(0)->set_domain(kBodyDomain);

  std::unique_ptr<Model> model = parseModel(proto.SerializeAsString());
  PassReport ignored;
  cleanup::inlineCalls(*model, ignored);
  if (version != own) changeOpset(model, own);
  liftConstantNodes(model->graph());
  return model;
}

}  // namespace

Values expandFunctionBody(Node& node) {
  if (node.hasSubgraphs()) return {};
  std::unique_ptr<Model> expansion;
  try {
    expansion = expansionOf(node);
  } catch (const std::exception&) {  // libonnx lacks a type, or the body cannot be converted.
    return {};
  }
  if (expansion == nullptr) return {};

  const Graph& body = expansion->graph();
  Cloner cloner(node.model());
  for (size_t next = 0; Value* input : node.inputs()) {
    if (input != nullptr) cloner.map(body.inputs()[next++], input);
  }
  for (const Node& inner : body.nodes()) {
    Node& copy = cloner.cloneNode(inner, node.graph(), &node);
    copy.name = node.name.empty() ? "" : node.name + "/" + copy.opName().type;
    for (Value* output : copy.outputs()) {
      if (output != nullptr) output->declared.reset();
    }
  }
  Values results;
  for (size_t next = 0; const Value* output : node.outputs())
    results.push_back(output != nullptr ? cloner.lookup(body.output(next++)) : nullptr);
  return results;
}

}  // namespace onnxopt::lower
