#include "passes/padding/packing_plan.h"

#include <algorithm>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/support/disjoint_sets.h"

namespace onnxopt::padding {
namespace {

bool isLeading(int64_t axis, TokenAxes tokenAxes) {
  return axis != kNoAxis && axis < static_cast<int64_t>(tokenAxes.leadingAxes);
}

bool differsBetweenTokens(const Dims& shape, const AxisMap& axes, TokenAxes result) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (isLeading(axes[i], result) && shape[i] != 1) return true;
  }
  return false;
}

/// Whether each row of `operand` goes into the same token's row of the result, and only there.
bool matchesTokenForToken(const Node& node, const Value& operand, TokenAxes own,
                          const AxisMap& axes, TokenAxes result) {
  if (own.leadingAxes != result.leadingAxes) return false;
  if (node.is(Op::Transpose)) {
    return std::ranges::all_of(std::span(axes).first(own.leadingAxes),
                               [&](int64_t axis) { return isLeading(axis, result); });
  }
  for (int64_t i = 0; i < static_cast<int64_t>(own.leadingAxes); ++i) {
    if (axes[i] != i || dimensionOf(&operand, i) != dimensionOf(node.output(), i)) return false;
  }
  return own == result;
}

bool canSpread(const Use& use, TokenAxes result) {
  const Node& node = use.user();
  const bool alignsFromTheRight =
      isBroadcasting(node.op()) || node.is(Op::Concat) || (node.is(Op::Gemm) && use.index() == 2);
  const std::span<const Dim> shape = *use.value()->shape();
  const size_t trailing = std::min(shape.size(), *node.output()->rank() - result.leadingAxes);
  return alignsFromTheRight && areFixed(shape.last(trailing));
}

std::optional<OperandUse> useOf(const Use& use, TokenAxes result, const TokenLayouts& layouts) {
  const Node& node = use.user();
  const Value* operand = use.value();
  if (operand == nullptr) return OperandUse::Whole;
  const std::optional<TokenAxes> own = layouts.tokenAxesOf(operand);
  if (isReshaping(node.op()))
    return use.index() == 0 && own ? OperandUse::Packed : OperandUse::Whole;
  const std::optional<AxisMap> axes = independentAxes(node, use.index());
  if (!axes) return std::nullopt;
  if (!differsBetweenTokens(*operand->shape(), *axes, result)) return OperandUse::Whole;
  if (own && matchesTokenForToken(node, *operand, *own, *axes, result)) return OperandUse::Packed;
  return canSpread(use, result) ? std::optional(OperandUse::Spread) : std::nullopt;
}

std::optional<PackedNode> asPackedNode(Node& node, const TokenLayouts& layouts) {
  const std::optional<TokenAxes> tokenAxes = layouts.tokenAxesOf(node.output());
  const auto agrees = [&](const Value* result) {
    return result == nullptr || layouts.tokenAxesOf(result) == tokenAxes;
  };
  if (!tokenAxes || !std::ranges::all_of(node.outputs(), agrees)) return std::nullopt;
  PackedNode packed{&node, *tokenAxes, {}};
  for (const Use& operand : node.operands()) {
    const std::optional<OperandUse> use = useOf(operand, *tokenAxes, layouts);
    if (!use) return std::nullopt;
    packed.operands.push_back(*use);
  }
  if (std::ranges::count(packed.operands, OperandUse::Packed) == 0) return std::nullopt;
  return packed;
}

/// The values that a node of the plan reads packed.
Values packedOperandsOf(const PackedNode& packed) {
  Values values;
  for (size_t i = 0; i < packed.operands.size(); ++i) {
    if (packed.operands[i] == OperandUse::Packed) values.push_back(packed.node->input(i));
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
    const std::optional<TokenAxes> tokenAxes = layouts.tokenAxesOf(node.output());
    if (!tokenAxes) continue;
    if (&node == &embedding) {
      plan.push_back({&node, *tokenAxes, {OperandUse::Whole, OperandUse::Packed}});
      continue;
    }
    std::optional<PackedNode> packed = asPackedNode(node, layouts);
    // In a batch of one, all queries have the same keys, so that they could be packed alone.
    const bool mayEndAttention = finder && (!packed || isAttention(node, layouts));
    if (auto attention = mayEndAttention ? finder->endingIn(*node.output()) : std::nullopt) {
      packed = {&node, *tokenAxes, {}, std::move(attention)};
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
  if (!layouts.tokenAxesOf(embedding.output())) return {};
  std::vector<PackingPlan> plans = {planGraph(embedding, layouts, indicators, attentionObstacle)};
  for (const std::unique_ptr<TokenLayouts>& branch : layouts.branches()) {
    PackingPlan plan = planGraph(embedding, *branch, indicators, attentionObstacle);
    if (!plan.nodes.empty()) plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace onnxopt::padding
