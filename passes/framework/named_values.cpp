#include "passes/framework/named_values.h"

#include <absl/container/flat_hash_set.h>

#include "ir/io/proto/name_references.h"

namespace onnxopt {

NamedValueGuard::NamedValueGuard(Model& model) {
  absl::flat_hash_set<std::string> annotated;
  forEachGraph(model.graph(), [&](Graph& graph) {
    for (std::string& name : io::annotatedNames(graph)) annotated.insert(std::move(name));
    for (Node& node : graph.nodes()) {
      if (io::isSharded(node)) {
        node.pin();
        for (const Use& use : node.operands()) {
          if (use.value() != nullptr && use.value()->producer() != nullptr)
            use.value()->producer()->pin();
        }
      }
      for (const Value* result : node.outputs()) {
        if (!annotated.empty() && result != nullptr && annotated.contains(result->name)) node.pin();
      }
    }
  });
  if (annotated.empty()) return;
  for (Value* constant : model.constants()) {
    if (annotated.contains(constant->name)) protect(*constant, model);
  }
}

void NamedValueGuard::protect(Value& constant, Model& model) {
  if (constant.isUnused() && model.opset() > 0)
    readers_.push_back(&model.graph().addNode(Op::Identity, {&constant}));
  for (const Use& use : constant.uses()) {
    if (!use.user().is(Op::Return)) use.user().pin();
  }
}

void NamedValueGuard::release() {
  for (Node* reader : std::exchange(readers_, {})) reader->graph().eraseNode(*reader);
}

}  // namespace onnxopt
