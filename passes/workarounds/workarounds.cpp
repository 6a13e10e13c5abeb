#include "passes/workarounds/workarounds.h"

#include <absl/container/flat_hash_map.h>

#include "ir/builder/builder.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/consumers/dequantized_weights.h"
#include "passes/framework/options.h"
#include "passes/workarounds/quantizer_types.h"
#include "passes/workarounds/shared_dim_names.h"
#include "passes/workarounds/skip_layer_norm.h"

namespace onnxopt::workarounds {
namespace {

/// A copy of `value` that ONNX Runtime does not see through, as it would through Identity. Null if
/// the model may have neither operator for it.
Value* createBarrier(Value* value, Builder& builder) {
  if (value->rank() > 0 && builder.has(Op::Concat) && isMovable(value->dtype())) {
    return builder.create(Op::Concat, {value}, {{"axis", int64_t{0}}});
  }
  const bool hasMax = builder.has(Op::Max) && hasKernel(Op::Max, value->dtype(), builder.opset());
  return hasMax ? builder.create(Op::Max, {value}) : nullptr;
}

/// Returns the number of nodes that it added.
size_t separateFaultyPairs(Graph& graph) {
  absl::flat_hash_map<const Value*, Value*> barriers;
  for (Node& node : graph.nodes()) {
    for (const Use& use : node.operands()) {
      Value* value = use.value();
      if (value == nullptr || !mustStayApart(*value, use)) continue;
      Builder builder(graph, &node);
      const auto known = barriers.find(value);
      Value* barrier = known != barriers.end() ? known->second : createBarrier(value, builder);
      if (barrier == nullptr) continue;
      barriers.emplace(value, barrier);
      node.setInput(use.index(), barrier);
    }
  }
  return barriers.size();
}

void saveDivisorsInMainGraph(const Graph& subgraph) {
  for (const Node& node : subgraph.nodes()) {
    Value* divisor = node.input(1);
    if (divisor != nullptr && divisor->isConstant() && risksFault("zero-divisor", node)) {
      divisor->keepInMainGraph();
    }
  }
}

size_t workAroundFaults(PassContext& context) {
  localizeDequantizedConstants(context.model);
  size_t changes = separateQuantizersByType(context.model);
  changes += separateInputsThatShareNames(context.model.graph());
  forEachGraph(context.model.graph(), [&](Graph& graph) {
    if (graph.owner() != nullptr) saveDivisorsInMainGraph(graph);
    // Whoever saves the names of dimensions wants the runtime to use them.
    if (context.options.valueInfo != ValueInfo::All)
      changes += separateResidualsFromNormalizations(graph);
    changes += separateFaultyPairs(graph);
  });
  return changes;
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
