#include "tests/random/annotations.h"

#include <fmt/format.h>

namespace onnxopt::testing {

Annotation rankOnly(const Type& type) {
  Annotation annotation{.type = type};
  if (type.shape) annotation.type.shape = Dims(type.shape->size());
  return annotation;
}

Value* addDeclaredInput(Graph& graph, std::string name, Type type) {
  Value* input = graph.addInput(std::move(name));
  input->type = type;
  input->declared = std::make_unique<Annotation>(Annotation{.type = std::move(type)});
  return input;
}

void addDeclaredOutput(Graph& graph, Value* value) {
  graph.addOutput(value, {fmt::format("out{}_{}_{}", graph.id(), value->id(), graph.outputCount()),
                          rankOnly(value->type)});
}

}  // namespace onnxopt::testing
