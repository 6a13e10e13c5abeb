#include "passes/attention/attention.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "passes/attention/fuse_attention.h"
#include "passes/attention/fuse_rotary.h"
#include "passes/attention/grouped_heads.h"
#include "passes/attention/softmax_guards.h"
#include "passes/lower/opset_change.h"

namespace onnxopt::attention {
namespace {

// All are late, so that narrow comes first: no cut passes an Attention that has a cache.
void addAttentionRules(RuleSet& rules) {
  addAttentionFusionRules(rules);
  addRotaryFusionRules(rules);
  addSoftmaxGuardRules(rules);
  addGroupedHeadRules(rules);
}

}  // namespace

Pass pass() {
  return {.name = "attention",
          .summary = "Run attention without copies, and fuse it from opset 23",
          .stage = Stage::Restructure,
          .addRules = addAttentionRules};
}

std::optional<std::string> opsetHint(const Model& model) {
  const int opset = firstOpset(op::Attention);
  if (model.opset() >= opset) return std::nullopt;
  size_t attentions = 0;
  size_t rotations = 0;
  forEachNode(model.graph(), [&](const Node& node) {
    attentions += isFusableAttention(node) ? 1 : 0;
    rotations += isFusableRotation(node) ? 1 : 0;
  });
  std::vector<std::string> parts;
  if (attentions > 0) parts.push_back(fmt::format("{} Attention", attentions));
  if (rotations > 0) parts.push_back(fmt::format("{} RotaryEmbedding", rotations));
  if (parts.empty() || !lower::canRaiseOpset(model, opset)) return std::nullopt;
  return fmt::format("--opset {} would fuse {}", opset, fmt::join(parts, " and "));
}

}  // namespace onnxopt::attention
