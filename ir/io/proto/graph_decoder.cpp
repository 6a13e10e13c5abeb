#include "ir/io/proto/graph_decoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/invariants.h"
#include "ir/io/proto/annotations.h"
#include "ir/io/proto/attribute_decoder.h"
#include "ir/io/proto/tensor_decoder.h"
#include "ir/io/thresholds.h"

namespace onnxopt::io {
namespace {

void annotate(Value& value, Annotation annotation) {
  if (!value.isConstant()) value.type = annotation.type;
  value.declared = std::make_unique<Annotation>(std::move(annotation));
}

/// Readers disagree on which of two attributes with one name counts.
void requireDistinctAttributes(const Node& node) {
  if (node.attributes().size() < 2) return;
  absl::InlinedVector<std::string_view, 8> names;
  for (const Attribute& attribute : node.attributes()) names.push_back(attribute.name);
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    throw Error(fmt::format("{} has the attribute {} twice", describe(node), quote(*twice)));
  }
}

bool mayHoldGraphs(Op op) {
  return !isStandard(op) || op == Op::If || op == Op::Loop || op == Op::Scan ||
         op == Op::SequenceMap;
}

}  // namespace

GraphDecoder::GraphDecoder(Graph& graph, ExternalFiles& files, const GraphDecoder* outer)
    : graph_(graph),
      model_(graph.model()),
      files_(files),
      outer_(outer),
      depth_(outer != nullptr ? outer->depth_ + 1 : 0),
      isInFunction_(outer != nullptr ? outer->isInFunction_ : &graph != &model_.graph()) {
  if (depth_ > kDeepestSubgraph) {
    throw Error(fmt::format("subgraphs are nested more than {} deep, which protobuf cannot read",
                            kDeepestSubgraph));
  }
}

void GraphDecoder::decodeGraph(const Message& message) {
  size_t nameCount = 0;
  for (const Field& field : message) {
    switch (field.tag()) {
      case graph_tag::kNode:
      case graph_tag::kInitializer:
      case graph_tag::kSparseInitializer:
      case graph_tag::kInput:
        ++nameCount;
        break;
      case graph_tag::kOutput:
      case graph_tag::kValueInfo:
        break;
      case graph_tag::kName:
        graph_.name = field.bytes();
        break;
      default:
        graph_.extras += field.verbatim();
    }
  }
  values_.reserve(nameCount);
  decodeInputs(message);
  decodeNodes(message, graph_tag::kNode);
  decodeValueInfos(message, graph_tag::kValueInfo);
  for (const Field& field : message) {
    if (field.tag() != graph_tag::kOutput) continue;
    auto [name, annotation] = decodeValueInfo(Message(field), model_.dims());
    addOutput(name, std::move(annotation));
  }
}

void GraphDecoder::decodeFunctionBody(const Message& message) {
  for (const Field& field : message) {
    if (field.tag() != function_tag::kInput) continue;
    define(field.bytes(), graph_.addInput(std::string(field.bytes())));
  }
  decodeNodes(message, function_tag::kNode);
  decodeValueInfos(message, function_tag::kValueInfo);
  for (const Field& field : message) {
    if (field.tag() == function_tag::kOutput) addOutput(field.bytes(), {});
  }
}

Attribute GraphDecoder::decodeAttribute(const Message& message) const {
  return io::decodeAttribute(message, files_, [&](const Message& graph) {
    Graph& subgraph = model_.newGraph();
    GraphDecoder(subgraph, files_, this).decodeGraph(graph);
    return &subgraph;
  });
}

void GraphDecoder::decodeInputs(const Message& message) {
  std::vector<Message> dense;
  std::vector<Message> sparse;
  for (const Field& field : message) {
    if (field.tag() == graph_tag::kInitializer) dense.emplace_back(field);
    if (field.tag() == graph_tag::kSparseInitializer) sparse.emplace_back(field);
    if (field.tag() != graph_tag::kInput) continue;
    auto [name, annotation] = decodeValueInfo(Message(field), model_.dims());
    Value* input = graph_.addInput(std::string(name));
    annotate(*input, std::move(annotation));
    define(name, input);
  }
  const std::vector<Value*> listed(graph_.inputs().begin(), graph_.inputs().end());
  for (const Message& tensor : dense) {
    defineInitializer(tensor.text(tensor_tag::kName),
                      decodeTensor(tensor, files_, TensorName::Drop));
  }
  for (const Message& tensor : sparse) {
    defineInitializer(tensor.child(sparse_tag::kValues).text(tensor_tag::kName),
                      decodeSparseTensor(tensor, files_, TensorName::Drop));
  }
  std::vector<Value*> displaced;
  std::ranges::copy_if(listed, std::back_inserter(displaced),
                       [&](const Value* input) { return findLocal(input->name) != input; });
  graph_.eraseInputs(displaced);
}

template <typename Initializer>
void GraphDecoder::defineInitializer(std::string_view name, Initializer tensor) {
  constexpr bool kIsDense = std::is_same_v<Initializer, TensorPtr>;
  Value* input = findLocal(name);
  if (input != nullptr && (!input->isInput() || input->defaultValue() || input->sparse())) {
    input = nullptr;  // A second initializer of that name, which define refuses.
  }
  if (input != nullptr && model_.irVersion >= 4) {
    if constexpr (kIsDense) {
      return input->setDefaultValue(std::move(tensor));
    } else {
      return input->setSparse(std::move(tensor));
    }
  }

  Value* value = nullptr;
  if (isInFunction_) {
    Attributes attributes{{.name = kIsDense ? "value" : "sparse_value", .value = tensor}};
    value = graph_.addNode(Op::Constant, {}, std::move(attributes)).output();
    value->name = name;
  } else if constexpr (kIsDense) {
    value = model_.addConstant(std::move(tensor), std::string(name));
  } else {
    value = model_.addSparseConstant(std::move(tensor), std::string(name));
  }
  // Before IR version 4 every initializer is listed as an input, and none can be fed.
  if (input != nullptr) {
    value->declared = std::move(input->declared);
    values_.erase(name);
  }
  if (!name.empty()) define(name, value);
}

void GraphDecoder::decodeNodes(const Message& message, Tag tag) {
  // Most nodes read what was defined just before them, while that is still in the cache. The others
  // wait until every name of this graph is known, as it may come later or hide an outer one.
  std::vector<std::pair<Field, Node*>> waiting;
  for (const Field& field : message) {
    if (field.tag() != tag) continue;
    Node& node = createNode(Message(field));
    if (!completeNode(Message(field), node, /*localOnly=*/true)) waiting.emplace_back(field, &node);
  }
  for (const auto& [field, node] : waiting)
    completeNode(Message(field), *node, /*localOnly=*/false);
}

Node& GraphDecoder::createNode(const Message& message) {
  absl::InlinedVector<std::string_view, 4> outputs;
  std::string_view type;
  std::string_view domain;
  std::string_view overload;
  for (const Field& field : message) {
    if (field.tag() == node_tag::kOutput) outputs.push_back(field.bytes());
    if (field.tag() == node_tag::kOpType) type = field.bytes();
    if (field.tag() == node_tag::kDomain) domain = field.bytes();
    if (field.tag() == node_tag::kOverload) overload = field.bytes();
  }
  if (type.empty()) throw Error("a node has no operator type");
  const OpName& opName = model_.opName(domain, type, overload);
  if (opName.domain.empty() && !isInFunction_ && model_.opset() <= 0) {
    throw Error(fmt::format("the model uses {} but imports no opset for it; it may be truncated",
                            quote(type)));
  }
  Node& node = graph_.addNode(opName, {}, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].empty()) {
      node.omitOutput(i);
    } else {
      node.output(i)->name = outputs[i];
      define(outputs[i], node.output(i));
    }
  }
  return node;
}

bool GraphDecoder::completeNode(const Message& message, Node& node, bool localOnly) const {
  if (localOnly && mayHoldGraphs(node.op())) return false;
  Values inputs;
  Attributes attributes;
  std::string extras;
  std::string_view undefined;
  for (const Field& field : message) {
    switch (field.tag()) {
      case node_tag::kInput:
        inputs.push_back(localOnly ? findLocal(field.bytes()) : find(field.bytes()));
        if (inputs.back() == nullptr && undefined.empty()) undefined = field.bytes();
        break;
      case node_tag::kAttribute:
        attributes.push_back(decodeAttribute(Message(field)));
        break;
      case node_tag::kName:
        node.name = field.bytes();
        break;
      case node_tag::kOutput:
      case node_tag::kOpType:
      case node_tag::kDomain:
      case node_tag::kOverload:
        break;
      default:
        extras += field.verbatim();
    }
  }
  if (!undefined.empty()) {
    if (localOnly) return false;
    throw Error(fmt::format("{} reads {}, which is not defined", describe(node), quote(undefined)));
  }
  node.extras = std::move(extras);
  node.setInputs(inputs);
  if (!attributes.empty()) node.setAttributes(std::move(attributes));
  requireDistinctAttributes(node);
  checkSignature(node);
  return true;
}

void GraphDecoder::decodeValueInfos(const Message& message, Tag tag) {
  for (const Field& field : message) {
    if (field.tag() != tag) continue;
    auto [name, annotation] = decodeValueInfo(Message(field), model_.dims());
    Value* value = findLocal(name);
    if (value != nullptr && value->declared == nullptr) annotate(*value, std::move(annotation));
  }
}

void GraphDecoder::addOutput(std::string_view name, Annotation annotation) {
  Value* value = find(name);
  if (value == nullptr) throw Error(fmt::format("the output {} is not defined", quote(name)));
  if (value->producer() != nullptr && value->graph() == &graph_ && annotation.type.isKnown()) {
    annotate(*value, annotation);
  }
  graph_.addOutput(value, {.name = std::string(name), .declared = std::move(annotation)});
}

void GraphDecoder::define(std::string_view name, Value* value) {
  if (name.empty()) throw Error("an input has no name");
  if (!values_.try_emplace(name, value).second) {
    throw Error(fmt::format("the value {} is defined twice", quote(name)));
  }
}

Value* GraphDecoder::findLocal(std::string_view name) const {
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : nullptr;
}

Value* GraphDecoder::find(std::string_view name) const {
  for (const GraphDecoder* scope = this; scope != nullptr; scope = scope->outer_) {
    Value* value = scope->findLocal(name);
    if (value == nullptr) continue;
    // The author chose to share this initializer with a subgraph, and tools may look for it there.
    if (scope != this && scope->outer_ == nullptr && value->isConstant()) value->keepInMainGraph();
    return value;
  }
  return nullptr;
}

}  // namespace onnxopt::io
