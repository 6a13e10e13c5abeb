#include "passes/framework/dequantized_weights.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "passes/framework/quantized_groups.h"

namespace onnxopt {
namespace {

bool isSharedBeyond(const Value& constant, const Graph& graph) {
  return constant.staysInMainGraph() || std::ranges::any_of(constant.uses(), [&](const Use& use) {
           return &use.user().graph() != &graph;
         });
}

/// A weight is worth a copy only if the fusion applies, and the input did not share it already.
bool needsOwnWeight(const Node& dequantize) {
  const auto multiplies = [](const Use& use) {
    return use.user().is(Op::MatMul) || use.user().is(Op::Gemm);
  };
  return !dequantize.input(0)->staysInMainGraph() &&
         std::ranges::any_of(dequantize.output()->uses(), multiplies);
}

void localizeIn(Graph& graph) {
  absl::flat_hash_map<const Value*, Value*> locals;
  for (Node& node : graph.nodes()) {
    if (!dequantizesInnerWeight(node)) continue;
    for (size_t i = needsOwnWeight(node) ? 0 : 1; i < node.inputCount(); ++i) {
      Value* operand = node.input(i);
      if (operand == nullptr || operand->constant() == nullptr) continue;
      const auto [local, isNew] = locals.try_emplace(operand, operand);
      if (isNew && isSharedBeyond(*operand, graph))
        local->second = graph.model().addConstant(operand->constant(), operand->name);
      node.setInput(i, local->second);
      if (operand->isUnused()) graph.model().eraseConstant(*operand);
    }
  }
}

bool transposesForFloatProduct(const Use& use) {
  const Node& reader = use.user();
  // work-around-faults may have put a Concat of one operand in front of the Transpose.
  if (reader.is(Op::Concat) && reader.inputCount() == 1)
    return std::ranges::any_of(reader.output()->uses(), transposesForFloatProduct);
  return reader.is(Op::Transpose) && std::ranges::any_of(reader.output()->uses(), [](const Use& u) {
           return u.user().is(Op::MatMul) && u.index() == 1 && !isDequantized(u.user().input(0));
         });
}

}  // namespace

bool dequantizesInnerWeight(const Node& node) {
  if (node.opName().op != Op::DequantizeLinear || node.graph().owner() == nullptr) return false;
  // The runtime folds a QuantizeLinear in front.
  const Node* quantize = node.input(0)->producerIf(Op::QuantizeLinear);
  return (quantize != nullptr ? quantize->input(0) : node.input(0))->isConstant();
}

bool isTransposedForFloatProduct(const Node& node) {
  return isDequantizeLinear(node) && node.input(0)->isConstant() &&
         std::ranges::any_of(node.output()->uses(), transposesForFloatProduct);
}

void localizeDequantizedConstants(Model& model) {
  forEachGraph(model.graph(), [](Graph& graph) {
    if (graph.owner() != nullptr) localizeIn(graph);
  });
}

}  // namespace onnxopt
