#include "passes/attention/attention.h"

#include "passes/attention/fuse_attention.h"
#include "passes/attention/fuse_rotary.h"
#include "passes/attention/grouped_heads.h"
#include "passes/attention/softmax_guards.h"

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

}  // namespace onnxopt::attention
