#include "passes/early_exit/data_flow.h"

#include <algorithm>
#include <array>

#include "ir/ops/flops.h"
#include "ir/structure.h"

namespace onnxopt::early_exit {
namespace {

bool mayApplyWeights(const Node& node) {
  return isLayer(node.op()) || node.is(Op::Opaque) || node.hasSubgraphs();
}

}  // namespace

DataFlow::DataFlow(Graph& graph) : graph_(&graph) {
  entries_.reserve(graph.nodeCount());
  steps_.reserve(graph.nodeCount());
  for (Node& node : graph.nodes()) {
    Entry entry{.node = &node, .reads = node.inputs(), .flops = estimateFlops(node)};
    if (node.hasSubgraphs()) {
      for (Value* capture : capturesOf(node)) entry.reads.push_back(capture);
    }
    for (const Value* value : entry.reads) {
      entry.depth = std::max(entry.depth, depthOf(value));
      entry.isLearned |= isLearned(value);
    }
    entry.depth += entry.flops + 1;
    const bool readsOnlyShape = node.is(Op::Shape) || node.is(Op::Size);
    entry.isLearned = mayApplyWeights(node) || (entry.isLearned && !readsOnlyShape);
    steps_[&node] = entries_.size();
    entries_.push_back(std::move(entry));
  }
}

std::optional<Step> DataFlow::producerOf(const Value* value) const {
  if (value == nullptr || value->producer() == nullptr) return std::nullopt;
  const auto found = steps_.find(value->producer());
  return found != steps_.end() ? std::optional(found->second) : std::nullopt;
}

double DataFlow::depthOf(const Value* value) const {
  const std::optional<Step> step = producerOf(value);
  return step ? entries_[*step].depth : 0;
}

bool DataFlow::isLearned(const Value* value) const {
  const std::optional<Step> step = producerOf(value);
  return step && entries_[*step].isLearned;
}

std::vector<double> DataFlow::cumulativeFlops(std::span<Value* const> values) const {
  std::vector<double> totals;
  std::vector<bool> counted(size());
  double total = 0;
  for (const Value* value : values) {
    std::vector<const Value*> pending{value};
    while (!pending.empty()) {
      const std::optional<Step> step = producerOf(pending.back());
      pending.pop_back();
      if (!step || counted[*step]) continue;
      counted[*step] = true;
      total += flops(*step);
      pending.insert(pending.end(), reads(*step).begin(), reads(*step).end());
    }
    totals.push_back(total);
  }
  return totals;
}

}  // namespace onnxopt::early_exit
