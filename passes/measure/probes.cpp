#include "passes/measure/probes.h"

#include <fmt/format.h>

#include "ir/builder/builder.h"
#include "ir/structure.h"

namespace onnxopt::measure {

std::string probeNameOf(size_t index) { return fmt::format("onnxopt.probe.{}", index); }

void replaceOutputsByProbes(Model& model, size_t count, absl::FunctionRef<Value*(size_t)> build) {
  Graph& graph = model.graph();
  model.avoidedOps.reset();
  graph.eraseOutputs(std::vector(graph.outputCount(), true));
  // ONNX Runtime works towards its last output first. With the earliest value there, each is
  // reduced and freed as soon as it is computed.
  for (size_t i = count; i-- > 0;) {
    if (Value* probe = build(i)) {
      graph.addOutput(graph.addNode(Op::Identity, {probe}).output(),
                      {probeNameOf(i), {.type = {.dtype = probe->dtype()}}});
    }
  }
  sortTopologically(graph);
  eraseDeadCode(model);
}

Value* liftFromBranch(Value* value, const TensorPtr& otherwise, const Type& type) {
  Node& owner = *value->graph()->owner();
  for (Graph* branch : owner.subgraphs()) {
    Builder builder(*branch);
    Value* result = branch == value->graph()
                        ? value
                        : builder.create(Op::Identity, {builder.constant(otherwise)});
    branch->addOutput(result, {"", {.type = type}});
  }
  Value* lifted = owner.addOutput();
  lifted->type = type;
  return lifted;
}

}  // namespace onnxopt::measure
