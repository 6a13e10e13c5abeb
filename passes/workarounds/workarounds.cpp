#include "passes/workarounds/workarounds.h"

#include "passes/framework/consumer_faults.h"
#include "passes/framework/dequantized_weights.h"

namespace onnxopt::workarounds {

namespace {

void saveDivisorInMainGraph(const Node& node) {
  Value* divisor = node.input(1);
  if (divisor != nullptr && divisor->isConstant() && risksFault("zero-divisor", node)) {
    divisor->keepInMainGraph();
  }
}

size_t workAroundFaults(PassContext& context) {
  localizeDequantizedConstants(context.model);
  forEachNode(context.model.graph(), [](const Node& node) {
    if (node.graph().owner() != nullptr) saveDivisorInMainGraph(node);
  });
  return 0;
}

}  // namespace

Pass pass() {
  return {.name = "work-around-faults",
          .summary = "Keep clear of the patterns that a runtime gets wrong",
          .stage = Stage::Finish,
          .trigger = Trigger::AnyPass,
          .run = workAroundFaults};
}

}  // namespace onnxopt::workarounds
