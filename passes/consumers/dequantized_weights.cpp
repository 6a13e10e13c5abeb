#include "passes/consumers/dequantized_weights.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "passes/consumers/faulty_pairs.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"

namespace onnxopt {
namespace {

bool readsWeight(const Node& dequantize) {
  // The runtime folds these in front, pinned or not.
  const auto isFolded = [](const Node* node) {
    if (node == nullptr) return false;
    const Op op = node->opName().op;
    return op == Op::QuantizeLinear || op == Op::Identity || op == Op::Transpose;
  };
  const Value* weight = dequantize.input(0);
  while (isFolded(weight->producer())) weight = weight->producer()->input(0);
  return faults::tensorAtRunTime(weight) != nullptr;
}

bool isSharedBeyond(const Value& constant, const Graph& graph) {
  if (!constant.isConstant()) return constant.graph() != &graph;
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
      const TensorPtr tensor = faults::tensorAtRunTime(operand);
      if (tensor == nullptr) continue;
      const auto [local, isNew] = locals.try_emplace(operand, operand);
      if (isNew && isSharedBeyond(*operand, graph))
        local->second = graph.model().addConstant(tensor, operand->name);
      node.setInput(i, local->second);
      if (operand->isConstant() && operand->isUnused()) graph.model().eraseConstant(*operand);
    }
  }
}

bool transposesForFloatProduct(const Use& use) {
  const Node& reader = use.user();
  if (isBarrier(reader))
    return std::ranges::any_of(reader.output()->uses(), transposesForFloatProduct);
  return reader.is(Op::Transpose) && std::ranges::any_of(reader.output()->uses(), isFloatProductBy);
}

}  // namespace

bool isFloatProductBy(const Use& use) {
  const Node& product = use.user();
  const Op op = product.opName().op;
  if ((op != Op::MatMul && op != Op::Gemm) || use.index() != 1) return false;
  return !isDequantized(product.input(0)) || product.input(0)->graph() != &product.graph();
}

bool dequantizesInnerWeight(const Node& node) {
  return node.opName().op == Op::DequantizeLinear && node.graph().owner() != nullptr &&
         readsWeight(node);
}

bool isTransposedForFloatProduct(const Node& node) {
  return isDequantizeLinear(node) && readsWeight(node) &&
         std::ranges::any_of(node.output()->uses(), transposesForFloatProduct);
}

void localizeDequantizedConstants(Model& model) {
  forEachGraph(model.graph(), [](Graph& graph) {
    if (graph.owner() != nullptr) localizeIn(graph);
  });
}

}  // namespace onnxopt
