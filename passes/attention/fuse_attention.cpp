#include "passes/attention/fuse_attention.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/operands.h"
#include "passes/attention/grouped_heads.h"
#include "passes/attention/sizes.h"
#include "passes/attention/spelled_out.h"
#include "passes/framework/consumer_faults.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::attention {
namespace {

Ints matrixTransposition(size_t rank) {
  Ints permutation = identityOf(rank);
  std::swap(permutation[rank - 2], permutation[rank - 1]);
  return permutation;
}

/// An operand of one of the products, as it was before the steps that Attention takes itself.
struct Source {
  Value* value;
  double factor = 1;
  /// Whether it has a column for each position, and not a row.
  bool isTransposed = false;
  /// Whether nothing else reads the steps between.
  bool isPrivate = true;

  Dim length() const { return dimensionOf(value, isTransposed ? -1 : -2); }
  Dim width() const { return dimensionOf(value, isTransposed ? -2 : -1); }
  Dim heads() const { return value->rank() == 4 ? dimensionOf(value, 1) : 1; }
};

enum class Role : uint8_t { Queries, Keys, Values };

Source sourceOf(Value* value, Role role) {
  constexpr int kMostSteps = 6;
  Source source{.value = value, .isTransposed = role == Role::Keys};
  for (int i = 0; i < kMostSteps; ++i) {
    const Value* current = source.value;
    const Node* transpose = source.isTransposed ? current->producerIf(op::Transpose) : nullptr;
    if (const auto scaling = role != Role::Values ? scalingOf(current) : std::nullopt) {
      source.value = scaling->x;
      source.factor *= scaling->number;
    } else if (transpose && permutationOf(*transpose) == matrixTransposition(*current->rank())) {
      source.value = transpose->input(0);
      source.isTransposed = false;
    } else if (Value* shared = role != Role::Queries ? headsRepeatedIn(current) : nullptr) {
      source.value = shared;
    } else {
      break;
    }
    source.isPrivate &= current->hasOneUse();
  }
  return source;
}

/// The Concat that appends to a cache, if only this attention and the graph's outputs read it.
/// Nothing that the attention needs can then depend on it.
Node* cacheUpdateOf(const Source& source, const Graph& graph) {
  Node* concat = source.value->producerIf(op::Concat);
  const bool appends = concat != nullptr && &concat->graph() == &graph && source.isPrivate &&
                       !source.isTransposed && source.value->rank() == 4 &&
                       concat->inputCount() == 2 && axisOf(*concat) == 2 &&
                       concat->input(0)->rank() == 4 && concat->input(1)->rank() == 4;
  if (!appends || source.value->useCount() != 2) return nullptr;
  const auto isOutput = [&](const Use& use) { return &use.user() == &graph.returnNode(); };
  return std::ranges::any_of(source.value->uses(), isOutput) ? concat : nullptr;
}

/// Attention that fits the operator.
struct Fusion {
  SpelledOut spelled;
  Source query;
  Source keys;
  Source values;
  /// Both null, or the Concats of the past and the new keys and values.
  Node* keyCache = nullptr;
  Node* valueCache = nullptr;

  DType dtype() const { return query.value->dtype(); }
  size_t rank() const { return *query.value->rank(); }
  float scale() const { return static_cast<float>(spelled.scale * query.factor * keys.factor); }
};

/// The operator broadcasts only its mask, and only over the batch and the heads.
bool hasOperatorsShapes(const Fusion& fusion) {
  const Dims& query = *fusion.query.value->shape();
  const Dims& scores = *fusion.spelled.softmax->input(0)->shape();
  const Dim heads = fusion.keys.heads();
  // A mask can stretch the scores of a single key to any number of values.
  const Dim keyCount = fusion.keys.length();
  if (keyCount.lowerBound() <= 1 && keyCount != scores.back() && keyCount != fusion.values.length())
    return false;
  return std::equal(query.begin(), query.end() - 1, scores.begin()) &&
         dimensionOf(fusion.keys.value, 0) == query[0] &&
         dimensionOf(fusion.values.value, 0) == query[0] && fusion.values.heads() == heads &&
         heads.isConstant() && exactDiv(fusion.query.heads(), heads).isConstant() &&
         product(query) != 0 && keyCount != 0 && fusion.values.width() != 0;
}

void findCache(Fusion& fusion) {
  const Graph& graph = fusion.spelled.softmax->graph();
  Node* keys = cacheUpdateOf(fusion.keys, graph);
  Node* values = cacheUpdateOf(fusion.values, graph);
  if (keys == nullptr || values == nullptr) return;
  // The past and the new part must each be as long for the keys as for the values.
  const Dim added = dimensionOf(keys->input(1), 2);
  if (added != dimensionOf(values->input(1), 2)) return;
  if (!added.isPositive() && added != fusion.query.length()) return;
  fusion.keyCache = keys;
  fusion.valueCache = values;
}

std::optional<Fusion> fusionAround(const Node& softmax) {
  std::optional<SpelledOut> spelled = attentionAround(softmax);
  if (!spelled) return std::nullopt;
  Fusion fusion{*spelled, sourceOf(spelled->query, Role::Queries),
                sourceOf(spelled->keys, Role::Keys), sourceOf(spelled->values, Role::Values)};
  const auto hasRank = [&](const Source& source) {
    return source.value->rank() == spelled->query->rank();
  };
  if (!hasRank(fusion.query) || !hasRank(fusion.keys) || !hasRank(fusion.values) ||
      !hasKernel(op::Attention, fusion.dtype(), firstOpset(op::Attention)) ||
      !std::isnormal(fusion.scale()) || !amountToBias(spelled->masks, fusion.dtype()) ||
      !hasOperatorsShapes(fusion)) {
    return std::nullopt;
  }
  findCache(fusion);
  return fusion;
}

/// Whether is_causal can stand for the masks: each query brings a key, and sees those up to it.
bool isCausal(const Fusion& fusion) {
  const Node* cache = fusion.keyCache;
  const Dim past = cache != nullptr ? dimensionOf(cache->input(0), 2) : 0;
  const Value* scores = fusion.spelled.softmax->input(0);
  return past + fusion.query.length() == fusion.keys.length() &&
         dimensionOf(scores, -1) == fusion.keys.length() &&
         causalOffsetOf(fusion.spelled.masks, scores) == past;
}

Value* buildKeyCount(Builder& builder, const Fusion& fusion) {
  if (fusion.keyCache == nullptr) return sizeOf(builder, fusion.values.value, fusion.rank() - 2);
  Value* past = sizeOf(builder, fusion.keyCache->input(0), 2);
  return builder.create(op::Add, {past, sizeOf(builder, fusion.keyCache->input(1), 2)});
}

/// `bias` as the operator needs it to give what Softmax gave. See docs/consumer-faults.md.
Value* buildMask(Builder& builder, const Fusion& fusion, Value* bias, bool hidesRows) {
  if (mayHoldLowest(fusion.spelled.masks, fusion.dtype())) {
    // The operator may take the lowest number for -inf, so use the one next to it.
    const double belowOne = 1 - std::ldexp(1, fusion.dtype() == DType::Float16 ? -11 : -24);
    bias = builder.create(op::Mul, {bias, builder.scalar(fusion.dtype(), belowOne)});
  }
  if (hidesRows && fusion.spelled.guard == nullptr) {
    // Such a row gave NaN, where the operator would give zeros. This adds NaN to it, and 0 to
    // others.
    Value* maxima = buildRowMaxima(builder, bias);
    bias = builder.create(op::Add, {bias, builder.create(op::Sub, {maxima, maxima})});
  }
  const bool hasRows = dimensionOf(bias, -2) == fusion.query.length();
  const bool hasColumns = dimensionOf(bias, -1) == fusion.keys.length();
  if (!hasRows || !hasColumns) {
    Value* rows =
        hasRows ? builder.list({1}) : sizeOf(builder, fusion.query.value, fusion.rank() - 2);
    Value* columns = hasColumns ? builder.list({1}) : buildKeyCount(builder, fusion);
    bias = builder.create(op::Expand, {bias, builder.concat({rows, columns}, 0)});
  }
  return fusion.rank() == 3 && bias->rank() == 3 ? builder.unsqueeze(bias, {1}) : bias;
}

Attributes attributesOf(const Fusion& fusion, bool causal) {
  Attributes attributes{{"scale", fusion.scale()}};
  if (causal) attributes.push_back({"is_causal", int64_t{1}});
  if (fusion.rank() == 3) {
    attributes.push_back({"q_num_heads", int64_t{1}});
    attributes.push_back({"kv_num_heads", int64_t{1}});
  }
  const DType precision = fusion.spelled.softmax->input(0)->dtype();
  if (precision != fusion.dtype())
    attributes.push_back({"softmax_precision", static_cast<int64_t>(precision)});
  return attributes;
}

// Softmax(Mask(scale * q @ Transpose(k))) @ v -> Attention(q, k, v, mask, past keys, past values)
//
// This is the operator's definition, but for rows that hide every key. Those give what they gave,
// whatever the runtime makes of them.
bool fuseAttention(Node& softmax, Rewriter& rewriter) {
  if (!rewriter.has(op::Attention)) return false;
  const std::optional<Fusion> fusion = fusionAround(softmax);
  if (!fusion || !hasAll(rewriter, {op::Expand, op::Greater, op::ReduceMax, op::Where}))
    return false;
  const SpelledOut& spelled = fusion->spelled;
  rewriter.setInsertionPoint(softmax.graph(), spelled.result->producer());
  const bool causal = isCausal(*fusion);
  const bool isMasked = !spelled.masks.empty() && !causal;
  const bool hidesRows = isMasked && mayHideRow(spelled.masks, fusion->dtype());
  Value* bias = isMasked ? buildBias(rewriter, spelled.masks, fusion->dtype()) : nullptr;

  Values inputs{fusion->query.value, fusion->keys.value, fusion->values.value};
  if (fusion->keys.isTransposed)
    inputs[1] = rewriter.transpose(inputs[1], matrixTransposition(fusion->rank()));
  Value* mask = isMasked ? buildMask(rewriter, *fusion, bias, hidesRows) : nullptr;
  if (isMasked) inputs.push_back(mask);
  const Node* keyCache = fusion->keyCache;
  const Node* valueCache = fusion->valueCache;
  if (keyCache != nullptr) {
    inputs = {inputs[0], keyCache->input(1), valueCache->input(1),
              mask,      keyCache->input(0), valueCache->input(0)};
  }
  Node& fused = rewriter.createNode(op::Attention, inputs, attributesOf(*fusion, causal),
                                    keyCache != nullptr ? 3 : 1);
  fused.name = softmax.name;
  Value* result = fused.output();
  if (hidesRows && spelled.guard != nullptr) result = zeroHiddenRows(rewriter, result, bias);
  rewriter.replace(spelled.result, result);
  if (keyCache != nullptr) {
    rewriter.replace(keyCache->output(), fused.output(1));
    rewriter.replace(valueCache->output(), fused.output(2));
  }
  return true;
}

}  // namespace

bool isFusableAttention(const Node& softmax) {
  return softmax.is(op::Softmax) && fusionAround(softmax);
}

void addAttentionFusionRules(RuleSet& rules) {
  rules.add({.name = "fuse-attention",
             .summary = "Recognize Attention, with its mask, grouped heads and cache",
             .roots = {op::Softmax},
             .apply = fuseAttention,
             .late = true});
}

}  // namespace onnxopt::attention
