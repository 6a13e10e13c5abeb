#include "ir/clone.h"

#include <stdexcept>

namespace onnxopt {

Value* Cloner::lookup(Value* value) {
  if (value == nullptr) return nullptr;
  if (const auto found = values_.find(value); found != values_.end()) return found->second;
  if (!acrossModels_) return value;
  if (!value->isConstant()) throw std::logic_error("an operand is not mapped: " + value->name);
  Value* copy = value->sparse() != nullptr ? target_.addSparseConstant(value->sparse(), value->name)
                                           : target_.addConstant(value->constant(), value->name);
  if (value->staysInMainGraph()) copy->keepInMainGraph();
  describeLike(*value, *copy);
  return copy;
}

Node& Cloner::cloneNode(const Node& node, Graph& into, Node* before) {
  acrossModels_ = &node.model() != &target_;
  Values inputs = node.inputs();
  for (Value*& input : inputs) input = lookup(input);
  const OpName& name = node.opName();
  Node& copy =
      into.addNode(acrossModels_ ? target_.opName(name.domain, name.type, name.overload) : name,
                   inputs, node.outputCount(), before);
  copy.name = node.name;
  copy.extras = node.extras;
  if (node.isPinned()) copy.pin();

  Attributes attributes;
  for (const Attribute& attribute : node.attributes()) {
    const auto* reference = std::get_if<AttributeReference>(&attribute.value);
    const Attribute* source =
        reference != nullptr && resolveReference ? resolveReference(*reference) : &attribute;
    if (source != nullptr) {
      attributes.push_back(cloneAttribute({attribute.name, source->value, source->extras}));
    }
  }
  copy.setAttributes(std::move(attributes));

  for (size_t i = 0; i < node.outputCount(); ++i) {
    if (node.output(i) != nullptr) {
      describeLike(*node.output(i), *copy.output(i));
    } else {
      copy.omitOutput(i);
    }
  }
  return copy;
}

void Cloner::cloneGraph(const Graph& graph, Graph& into) {
  acrossModels_ = &graph.model() != &target_;
  into.name = graph.name;
  into.extras = graph.extras;
  for (const Value* input : graph.inputs()) {
    Value& copy = *into.addInput({});
    copy.setDefaultValue(input->defaultValue());
    copy.setSparse(input->sparse());
    describeLike(*input, copy);
  }
  for (const Node& node : graph.nodes()) cloneNode(node, into);
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    const OutputInfo& info = graph.outputInfo(i);
    into.addOutput(lookup(graph.output(i)), {info.name, cloneAnnotation(info.declared)});
  }
}

Attribute Cloner::cloneAttribute(Attribute attribute) {
  const auto replaceByCopy = [&](Graph*& graph) {
    Graph& copy = target_.newGraph();
    cloneGraph(*graph, copy);
    graph = &copy;
  };
  if (auto* one = std::get_if<Graph*>(&attribute.value)) replaceByCopy(*one);
  if (auto* many = std::get_if<std::vector<Graph*>>(&attribute.value)) {
    for (Graph*& graph : *many) replaceByCopy(graph);
  }
  return attribute;
}

Type Cloner::cloneType(Type type) const {
  if (!acrossModels_ || !type.shape) return type;
  for (Dim& dim : *type.shape) {
    if (!dim.isConstant()) dim = dim.name().empty() ? Dim() : target_.dims().symbol(dim.name());
  }
  return type;
}

Annotation Cloner::cloneAnnotation(Annotation annotation) const {
  annotation.type = cloneType(std::move(annotation.type));
  return annotation;
}

void Cloner::describeLike(const Value& original, Value& copy) {
  copy.name = original.name;
  copy.type = cloneType(original.type);
  if (original.declared != nullptr) {
    copy.declared = std::make_unique<Annotation>(cloneAnnotation(*original.declared));
  }
  map(&original, &copy);
}

std::unique_ptr<Model> cloneModel(const Model& model) {
  auto copy = std::make_unique<Model>();
  copy->irVersion = model.irVersion;
  copy->opsets = model.opsets;
  copy->hasTrainingInfo = model.hasTrainingInfo;
  copy->extras = model.extras;
  copy->sourcePath = model.sourcePath;
  copy->sourceFile = model.sourceFile;
  copy->savedShapes = model.savedShapes;
  copy->avoidedOps = model.avoidedOps;
  copy->externalFiles = model.externalFiles;
  copy->spillFolder = model.spillFolder;
  Cloner cloner(*copy);
  cloner.cloneGraph(model.graph(), copy->graph());
  for (Function function : model.functions) {
    const Graph& body = *std::exchange(function.body, &copy->newGraph());
    cloner.cloneGraph(body, *function.body);
    function.name =
        &copy->opName(function.name->domain, function.name->type, function.name->overload);
    for (Attribute& attribute : function.attributeDefaults) {
      attribute = cloner.cloneAttribute(std::move(attribute));
    }
    copy->functions.push_back(std::move(function));
  }
  return copy;
}

}  // namespace onnxopt
