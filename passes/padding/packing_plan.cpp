#include "passes/padding/packing_plan.h"

#include <algorithm>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/support/disjoint_sets.h"

namespace onnxopt::padding {
namespace {

bool isLeading(int64_t axis, TokenRows rows) {
  return axis != kNoAxis && axis < static_cast<int64_t>(rows.leadingAxes);
}

bool differsBetweenTokens(const Dims& shape, const AxisMap& axes, TokenRows result) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (isLeading(axes[i], result) && shape[i] != 1) return true;
  }
  return false;
}

/// Whether each row of `operand` goes into the same token's row of the result, and only there.
bool matchesRowForRow(const Node& node, const Value& operand, TokenRows own, const AxisMap& axes,
                      TokenRows result) {
  if (own.leadingAxes != result.leadingAxes) return false;
  if (node.is(op::Transpose)) {
    return std::ranges::all_of(std::span(axes).first(own.leadingAxes),
                               [&](int64_t axis) { return isLeading(axis, result); });
  }
  for (int64_t i = 0; i < static_cast<int64_t>(own.leadingAxes); ++i) {
    if (axes[i] != i || dimensionOf(&operand, i) != dimensionOf(node.output(), i)) return false;
  }
  return own == result;
}

bool canSpread(const Use& use, TokenRows result) {
  const Node& node = use.user();
  const bool alignsFromTheRight =
      isBroadcasting(node.op()) || node.is(op::Concat) || (node.is(op::Gemm) && use.index() == 2);
  const std::span<const Dim> shape = *use.value()->shape();
  const size_t trailing = std::min(shape.size(), *node.output()->rank() - result.leadingAxes);
  return alignsFromTheRight && areFixed(shape.last(trailing));
}

std::optional<OperandUse> useOf(const Use& use, TokenRows result, const TokenLayouts& layouts) {
  const Node& node = use.user();
  const Value* operand = use.value();
  if (operand == nullptr) return OperandUse::Whole;
  const std::optional<TokenRows> own = layouts.rowsOf(operand);
  if (isReshaping(node.op())) return use.index() == 0 && own ? OperandUse::Rows : OperandUse::Whole;
  const std::optional<AxisMap> axes = independentAxes(node, use.index());
  if (!axes) return std::nullopt;
  if (!differsBetweenTokens(*operand->shape(), *axes, result)) return OperandUse::Whole;
  if (own && matchesRowForRow(node, *operand, *own, *axes, result)) return OperandUse::Rows;
  return canSpread(use, result) ? std::optional(OperandUse::Spread) : std::nullopt;
}

std::optional<PackedNode> asPackedNode(Node& node, const TokenLayouts& layouts) {
  const std::optional<TokenRows> rows = layouts.rowsOf(node.output());
  const auto agrees = [&](const Value* result) {
    return result == nullptr || layouts.rowsOf(result) == rows;
  };
  if (!rows || !std::ranges::all_of(node.outputs(), agrees)) return std::nullopt;
  PackedNode packed{&node, *rows, {}};
  for (const Use& operand : node.operands()) {
    const std::optional<OperandUse> use = useOf(operand, *rows, layouts);
    if (!use) return std::nullopt;
    packed.operands.push_back(*use);
  }
  if (std::ranges::count(packed.operands, OperandUse::Rows) == 0) return std::nullopt;
  return packed;
}

/// The values that a node of the plan reads packed.
Values packedOperandsOf(const PackedNode& packed) {
  Values values;
  for (size_t i = 0; i < packed.operands.size(); ++i) {
    if (packed.operands[i] == OperandUse::Rows) values.push_back(packed.node->input(i));
  }
  if (!packed.attention) return values;
  for (const RowTensor& tensor : packed.attention->tensors) {
    if (tensor.source == RowTensor::Source::Tokens) values.push_back(tensor.value);
  }
  return values;
}

void dropCheapRegions(std::vector<PackedNode>& plan, const Node& embedding) {
  absl::flat_hash_map<const Node*, size_t> positions;
  DisjointSets regions(plan.size());
  for (size_t i = 0; i < plan.size(); ++i) {
    positions[plan[i].node] = i;
    for (const Value* operand : packedOperandsOf(plan[i])) {
      const auto producer = positions.find(operand->producer());
      if (producer != positions.end()) regions.join(i, producer->second);
    }
  }
  std::vector<bool> worthwhile(plan.size());
  for (size_t i = 0; i < plan.size(); ++i) {
    if (plan[i].node == &embedding || plan[i].multiplies()) worthwhile[regions.find(i)] = true;
  }
  std::erase_if(plan, [&](const PackedNode& packed) {
    return !worthwhile[regions.find(positions.at(packed.node))];
  });
}

PackingPlan planGraph(Node& embedding, const TokenLayouts& layouts,
                      const PaddingIndicators* indicators, std::string& attentionObstacle) {
  std::optional<RowAttentionFinder> finder;
  if (indicators != nullptr) finder.emplace(layouts, *indicators);
  std::vector<PackedNode> plan;
  for (Node& node : layouts.graph().nodes()) {
    const std::optional<TokenRows> rows = layouts.rowsOf(node.output());
    if (!rows) continue;
    if (&node == &embedding) {
      plan.push_back({&node, *rows, {OperandUse::Whole, OperandUse::Rows}});
      continue;
    }
    std::optional<PackedNode> packed = asPackedNode(node, layouts);
    // In a batch of one, all queries have the same keys, so that they could be packed alone.
    const bool mayEndAttention = finder && (!packed || isAttention(node, layouts));
    if (auto attention = mayEndAttention ? finder->endingIn(*node.output()) : std::nullopt) {
      packed = {&node, *rows, {}, std::move(attention)};
    }
    if (packed) plan.push_back(std::move(*packed));
  }
  if (finder && attentionObstacle.empty()) attentionObstacle = finder->firstObstacle();
  dropCheapRegions(plan, embedding);
  return {&layouts, std::move(plan)};
}

}  // namespace

std::vector<PackingPlan> planPacking(Node& embedding, const TokenLayouts& layouts,
                                     const PaddingIndicators* indicators,
                                     std::string& attentionObstacle) {
  if (!layouts.rowsOf(embedding.output())) return {};
  std::vector<PackingPlan> plans = {planGraph(embedding, layouts, indicators, attentionObstacle)};
  for (const std::unique_ptr<TokenLayouts>& branch : layouts.branches()) {
    PackingPlan plan = planGraph(embedding, *branch, indicators, attentionObstacle);
    if (!plan.nodes.empty()) plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace onnxopt::padding
