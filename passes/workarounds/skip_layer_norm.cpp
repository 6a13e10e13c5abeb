// ONNX Runtime forms its slow SkipLayerNormalization where its own shape inference gives both
// operands of the Add the same numbers or names. An exporter's computed Reshape targets lose the
// names of the inputs' dimensions, and the constant targets that replace them do not.

#include "passes/workarounds/skip_layer_norm.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <vector>

#include "ir/builder/builder.h"
#include "ir/ops/operands.h"
#include "passes/framework/match.h"

namespace onnxopt::workarounds {
namespace {

using ValueSet = absl::flat_hash_set<const Value*>;

/// Whether the result of `node` has a size that ONNX's inference cannot name. BERT's positions have
/// one, as a Slice with a computed end, and pass it on to every layer.
bool hasUnnamedSize(const Node& node, const ValueSet& unnamed) {
  if (staticShapeOf(node.output())) return false;
  const auto isComputed = [](const Use& use) {
    return use.value() != nullptr && !use.value()->isConstant();
  };
  if (node.is(Op::NonZero) || node.is(Op::Range)) return true;
  if (node.is(Op::Concat))
    return node.inputCount() > 1 && !dimensionOf(node.output(), givenAxis(node)).isConstant();
  if (node.is(Op::Slice)) return std::ranges::any_of(node.operands().subspan(1), isComputed);
  if (node.is(Op::Gather)) return unnamed.contains(node.input(1));
  const bool keepsSizes = isElementwise(node.op()) || node.is(Op::DequantizeLinear) ||
                          node.is(Op::Expand) || node.is(Op::LayerNormalization) ||
                          node.is(Op::Unsqueeze);
  return keepsSizes && std::ranges::any_of(node.operands(), [&](const Use& use) {
           return unnamed.contains(use.value());
         });
}

/// Whether only a layer normalization reads `x`: the operator, or the formula that becomes it.
bool isOnlyNormalized(const Value* x) {
  if (const Node* norm = soleReader(x, Op::LayerNormalization)) return norm->input(0) == x;
  return x->useCount() == 2 && std::ranges::any_of(x->uses(), [&](const Use& use) {
           const Node& mean = use.user();
           const Node* centering =
               mean.is(Op::ReduceMean) ? soleReader(mean.output(), Op::Sub) : nullptr;
           return centering != nullptr && centering->input(0) == x &&
                  mayBeReadBy(centering->output(),
                              [](const Node& reader) { return reader.is(Op::Pow); });
         });
}

bool isNormalizedResidual(const Node& node) {
  const auto isActivation = [](const Use& use) {
    return use.value()->rank() == 3 && !use.value()->isConstant();
  };
  // On a single token, the kernel costs no more than the Reshape.
  return node.is(Op::Add) && dimensionOf(node.output(), 1) != 1 &&
         std::ranges::all_of(node.operands(), isActivation) && isOnlyNormalized(node.output());
}

}  // namespace

size_t separateResidualsFromNormalizations(Graph& graph) {
  if (!Builder(graph).has(Op::Reshape)) return 0;
  ValueSet unnamed;
  std::vector<Node*> residuals;
  for (Node& node : graph.nodes()) {
    if (node.output() == nullptr) continue;
    if (hasUnnamedSize(node, unnamed)) {
      unnamed.insert(node.output());
    } else if (isNormalizedResidual(node)) {
      residuals.push_back(&node);
    }
  }
  Value* sameSizes = residuals.empty() ? nullptr : Builder(graph).list({0, 0, 0});
  for (Node* add : residuals) {
    Value* sum = add->output();
    Value* reshaped = Builder(graph, add->next()).create(Op::Reshape, {sum, sameSizes});
    sum->replaceAllUsesWith(reshaped);
    reshaped->producer()->setInput(0, sum);
  }
  return residuals.size();
}

}  // namespace onnxopt::workarounds
