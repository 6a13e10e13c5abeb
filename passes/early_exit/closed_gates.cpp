#include "passes/early_exit/closed_gates.h"

#include <algorithm>

#include "passes/early_exit/flags.h"
#include "passes/early_exit/placeholders.h"

namespace onnxopt::early_exit {
namespace {

/// The producer of what a closed gate multiplies.
std::optional<Step> shutOutBy(const Node& node, const DataFlow& flow, const Flags& flags) {
  if (!node.is(Op::Mul) || node.isUnused()) return std::nullopt;
  for (const size_t gate : {0, 1}) {
    const std::optional<Step> layer = flow.producerOf(node.input(1 - gate));
    if (layer && flags.of(node.input(gate)).isAlwaysZero()) return layer;
  }
  return std::nullopt;
}

bool hasShapeBefore(const Value& value, Step step, const Placeholders& placeholders) {
  const auto isKnownBefore = [&](Dim dim) {
    return std::ranges::all_of(placeholders.prerequisitesOf(dim), [&](Step s) { return s < step; });
  };
  return value.shape() != nullptr && std::ranges::all_of(*value.shape(), isKnownBefore);
}

}  // namespace

size_t pruneClosedGates(Graph& graph) {
  const DataFlow flow(graph);
  const Flags flags(flow);
  const Placeholders placeholders(flow);
  size_t count = 0;
  // Backwards, so that a gate's inputs are still those that `flow` knows.
  for (Step step = flow.size(); step-- > 0;) {
    Node& node = flow.node(step);
    const std::optional<Step> layer = shutOutBy(node, flow, flags);
    if (!layer) continue;
    Value& product = *node.output();
    if (!placeholders.canStandFor(product) || !hasShapeBefore(product, *layer, placeholders))
      continue;
    Builder builder(graph, &node);
    Value* zeros = placeholders.build(builder, product, /*exact=*/true);
    zeros->name = product.name;
    product.replaceAllUsesWith(zeros);
    ++count;
  }
  return count;
}

}  // namespace onnxopt::early_exit
