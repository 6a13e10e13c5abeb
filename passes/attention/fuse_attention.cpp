#include "passes/attention/fuse_attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "ir/ops/operands.h"
#include "passes/attention/decomposed_attention.h"
#include "passes/attention/grouped_heads.h"
#include "passes/attention/sizes.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/framework/value_range.h"
#include "passes/shapes/input_dimensions.h"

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
    const Node* transpose = source.isTransposed ? current->producerIf(Op::Transpose) : nullptr;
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
  Node* concat = source.value->producerIf(Op::Concat);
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
  DecomposedAttention decomposed;
  Source query;
  Source keys;
  Source values;
  /// Both null, or the Concats of the past and the new keys and values.
  Node* keyCache = nullptr;
  Node* valueCache = nullptr;

  DType dtype() const { return query.value->dtype(); }
  size_t rank() const { return *query.value->rank(); }
  bool mayLackBatch() const { return !dimensionOf(decomposed.result, 0).isPositive(); }
  bool mayLackQueries() const { return !query.length().isPositive(); }
  bool mayLackKeys() const { return !keys.length().isPositive() && !values.length().isPositive(); }
  bool mayBeEmpty() const { return mayLackBatch() || mayLackQueries() || mayLackKeys(); }
  float scale() const { return static_cast<float>(decomposed.scale * query.factor * keys.factor); }
};

bool hasWholeBatch(const Fusion& fusion, const Source& source) {
  return dimensionOf(source.value, 0) == dimensionOf(fusion.decomposed.result, 0);
}

/// A dynamic batch may be a 1 that meets more rows in the mask. It hardly ever is, so expanding it
/// costs only a copy.
bool canHaveWholeBatch(const Fusion& fusion) {
  const Dims batch{dimensionOf(fusion.decomposed.result, 0)};
  return std::ranges::all_of(
      std::array{fusion.query, fusion.keys, fusion.values}, [&](const Source& source) {
        return hasWholeBatch(fusion, source) ||
               (!dimensionOf(source.value, 0).isConstant() &&
                InputDimensions(fusion.decomposed.softmax->model()).covers(batch));
      });
}

void expandToWholeBatch(Builder& builder, Fusion& fusion) {
  Dims target(fusion.rank(), 1);
  target[0] = dimensionOf(fusion.decomposed.result, 0);
  Value* sizes = nullptr;
  for (Source* source : {&fusion.query, &fusion.keys, &fusion.values}) {
    if (hasWholeBatch(fusion, *source)) continue;
    if (sizes == nullptr) sizes = InputDimensions(builder.model()).build(builder, target);
    source->value = builder.create(Op::Expand, {source->value, sizes});
  }
}

/// The operator broadcasts only its mask, and only over the batch and the heads.
bool hasOperatorsShapes(const Fusion& fusion) {
  const Dims& query = *fusion.query.value->shape();
  const Dims& scores = *fusion.decomposed.softmax->input(0)->shape();
  const Dim heads = fusion.keys.heads();
  // A mask can stretch the scores of a single key to any number of values.
  const Dim keyCount = fusion.keys.length();
  if (keyCount.lowerBound() <= 1 && keyCount != scores.back() && keyCount != fusion.values.length())
    return false;
  return std::equal(query.begin() + 1, query.end() - 1, scores.begin() + 1) &&
         canHaveWholeBatch(fusion) && fusion.values.heads() == heads && heads.isConstant() &&
         exactDiv(fusion.query.heads(), heads).isConstant() && product(query) != 0 &&
         keyCount != 0 && fusion.query.width().isPositive() && fusion.values.width().isPositive();
}

void findCache(Fusion& fusion) {
  const Graph& graph = fusion.decomposed.softmax->graph();
  Node* keys = cacheUpdateOf(fusion.keys, graph);
  Node* values = cacheUpdateOf(fusion.values, graph);
  if (keys == nullptr || values == nullptr) return;
  if (!hasWholeBatch(fusion, fusion.keys) || !hasWholeBatch(fusion, fusion.values)) return;
  // The past and the new part must each be as long for the keys as for the values.
  const Dim added = dimensionOf(keys->input(1), 2);
  if (added != dimensionOf(values->input(1), 2)) return;
  if (!added.isPositive()) return;
  fusion.keyCache = keys;
  fusion.valueCache = values;
}

std::optional<Fusion> fusionAround(const Node& softmax) {
  std::optional<DecomposedAttention> decomposed = attentionAround(softmax);
  if (!decomposed) return std::nullopt;
  Fusion fusion{*decomposed, sourceOf(decomposed->query, Role::Queries),
                sourceOf(decomposed->keys, Role::Keys), sourceOf(decomposed->values, Role::Values)};
  const auto hasRank = [&](const Source& source) {
    return source.value->rank() == decomposed->query->rank();
  };
  if (!hasRank(fusion.query) || !hasRank(fusion.keys) || !hasRank(fusion.values) ||
      !hasKernel(Op::Attention, fusion.dtype(), firstOpset(Op::Attention)) ||
      !std::isnormal(fusion.scale()) || !hasOperatorsShapes(fusion)) {
    return std::nullopt;
  }
  if (!fusion.mayBeEmpty()) findCache(fusion);
  return fusion;
}

Value* buildKeyCount(Builder& builder, const Fusion& fusion) {
  if (fusion.keyCache == nullptr) return sizeOf(builder, fusion.values.value, fusion.rank() - 2);
  Value* past = sizeOf(builder, fusion.keyCache->input(0), 2);
  return builder.create(Op::Add, {past, sizeOf(builder, fusion.keyCache->input(1), 2)});
}

/// The sum of `masks`, of which there must be one.
Value* buildBias(Builder& builder, std::span<const Mask> masks) {
  Value* bias = nullptr;
  for (const auto& [value, regrouping] : masks) {
    Value* addend = value;
    if (regrouping) {
      Value* target = InputDimensions(builder.model()).build(builder, regrouping->expansion);
      addend = regrouping->reshaping.apply(builder, builder.create(Op::Expand, {value, target}));
    }
    bias = bias != nullptr ? builder.create(Op::Add, {bias, addend}) : addend;
  }
  return bias;
}

/// The mask with which the operator gives what Softmax gave, or null if there is none. See
/// docs/reference/runtime-faults.md.
Value* buildMask(Builder& builder, const Fusion& fusion) {
  if (fusion.decomposed.masks.empty()) return nullptr;
  Value* bias = buildBias(builder, fusion.decomposed.masks);
  const double least = rangeOf(bias).low;
  if (least <= -largestFiniteOf(fusion.dtype())) {
    // The operator may take the lowest number for -inf, so use the one next to it.
    const double belowOne = 1 - std::ldexp(1, fusion.dtype() == DType::Float16 ? -11 : -24);
    bias = builder.create(Op::Mul, {bias, builder.scalar(fusion.dtype(), belowOne)});
  }
  if (std::isinf(least) && fusion.decomposed.guard == nullptr) {
    // A row of -inf gave NaN, where the operator would give zeros. This adds NaN to it, and 0 to
    // other rows.
    const int64_t rank = std::ssize(*bias->shape());
    Value* maxima = rank > 0 ? builder.reduce(Op::ReduceMax, bias, {rank - 1}, true) : bias;
    bias = builder.create(Op::Add, {bias, builder.create(Op::Sub, {maxima, maxima})});
  }
  const bool hasRows = dimensionOf(bias, -2) == fusion.query.length();
  const bool hasColumns = dimensionOf(bias, -1) == fusion.keys.length();
  if (!hasRows || !hasColumns) {
    Value* rows =
        hasRows ? builder.list({1}) : sizeOf(builder, fusion.query.value, fusion.rank() - 2);
    Value* columns = hasColumns ? builder.list({1}) : buildKeyCount(builder, fusion);
    bias = builder.create(Op::Expand, {bias, builder.concat({rows, columns}, 0)});
  }
  return fusion.rank() == 3 && bias->rank() == 3 ? builder.unsqueeze(bias, {1}) : bias;
}

Attributes attributesOf(const Fusion& fusion) {
  Attributes attributes{{"scale", fusion.scale()}};
  if (fusion.rank() == 3) {
    attributes.push_back({"q_num_heads", int64_t{1}});
    attributes.push_back({"kv_num_heads", int64_t{1}});
  }
  const DType precision = fusion.decomposed.softmax->input(0)->dtype();
  if (precision != fusion.dtype())
    attributes.push_back({"softmax_precision", static_cast<int64_t>(precision)});
  return attributes;
}

Value* buildZeros(Builder& builder, DType dtype, Value* shape) {
  return builder.create(Op::ConstantOfShape, {shape},
                        {{"value", Tensor::scalar(dtype, 0)->reshaped({1})}});
}

/// What the guard would have made of `result`. It zeroed the weights of a row of NaN, so such a row
/// becomes zeros @ values, which is NaN in the columns where a value is not finite. Only those
/// columns can be NaN in another row, and so they stay.
Value* buildGuarded(Builder& builder, const Fusion& fusion, Value* result, Value* values) {
  Value* rowShape = builder.concat({builder.list({1}), buildKeyCount(builder, fusion)}, 0);
  Value* row = builder.create(Op::MatMul, {buildZeros(builder, fusion.dtype(), rowShape), values});
  const int64_t heads = fusion.query.heads().offset();
  const int64_t sharedHeads = fusion.values.heads().offset();
  if (sharedHeads != heads && sharedHeads != 1) {
    Ints indices(heads);
    for (int64_t head = 0; head < heads; ++head) indices[head] = head * sharedHeads / heads;
    row = builder.create(Op::Gather, {row, builder.list(indices)}, {{"axis", int64_t{1}}});
  }
  return builder.create(Op::Where, {builder.create(Op::IsNaN, {result}), row, result});
}

/// Returns the result, followed by the present keys and values if there is a cache.
Values buildAttention(Builder& builder, const Fusion& fusion, Value* mask) {
  Values inputs{fusion.query.value, fusion.keys.value, fusion.values.value};
  if (fusion.keys.isTransposed)
    inputs[1] = builder.transpose(inputs[1], matrixTransposition(fusion.rank()));
  if (mask != nullptr) inputs.push_back(mask);
  const Node* keys = fusion.keyCache;
  const Node* values = fusion.valueCache;
  if (keys != nullptr)
    inputs = {inputs[0], keys->input(1), values->input(1), mask, keys->input(0), values->input(0)};
  Node& fused =
      builder.createNode(Op::Attention, inputs, attributesOf(fusion), keys != nullptr ? 3 : 1);
  fused.name = fusion.decomposed.softmax->name;
  Values results(fused.outputs().begin(), fused.outputs().end());
  if (fusion.decomposed.guard != nullptr)
    results[0] =
        buildGuarded(builder, fusion, results[0], keys != nullptr ? results[2] : inputs[2]);
  return results;
}

/// If(there are queries and keys) { Attention } else { zeros }, because ONNX Runtime's operator
/// refuses empty inputs. The condition depends on shapes alone, so the layers share it.
Value* buildAttentionUnlessEmpty(Builder& builder, const Fusion& fusion, Value* mask) {
  Value* query = fusion.query.value;
  const size_t rowAxis = fusion.rank() - 2;
  Values sizes;
  if (fusion.mayLackBatch()) sizes.push_back(sizeOf(builder, query, 0));
  if (fusion.mayLackQueries()) sizes.push_back(sizeOf(builder, query, rowAxis));
  if (fusion.mayLackKeys()) sizes.push_back(buildKeyCount(builder, fusion));
  Value* isFilled = builder.cast(builder.create(Op::Min, sizes), DType::Bool);
  Value* rows = builder.dimensions(query, 0, static_cast<int64_t>(rowAxis) + 1);
  Value* shape = builder.concat({rows, sizeOf(builder, fusion.values.value, rowAxis + 1)}, 0);

  Graph& filled = builder.model().newGraph();
  Graph& empty = builder.model().newGraph();
  filled.name = "attention";
  empty.name = "empty_attention";
  Builder inFilled(filled);
  filled.addOutput(buildAttention(inFilled, fusion, mask)[0], {});
  Builder inEmpty(empty);
  empty.addOutput(buildZeros(inEmpty, fusion.dtype(), shape), {});
  return builder.create(Op::If, {isFilled}, {{"then_branch", &filled}, {"else_branch", &empty}});
}

bool hasOperatorsFor(const Builder& builder, const Fusion& fusion) {
  using enum Op;
  return hasAll(builder, {Expand, ReduceMax}) &&
         (fusion.decomposed.guard == nullptr ||
          hasAll(builder, {ConstantOfShape, Gather, IsNaN, MatMul, Where})) &&
         (!fusion.mayBeEmpty() || hasAll(builder, {Cast, ConstantOfShape, If, Min}));
}

// Softmax(scale * q @ Transpose(k) + mask) @ v -> Attention(q, k, v, mask, past keys, past values)
//
// This is the operator's definition, but for rows that hide every key. Those give what they gave,
// whatever the runtime makes of them.
bool fuseAttention(Node& softmax, Rewriter& rewriter) {
  if (!rewriter.has(Op::Attention)) return false;
  std::optional<Fusion> fusion = fusionAround(softmax);
  if (!fusion || !hasOperatorsFor(rewriter, *fusion)) return false;
  Value* result = fusion->decomposed.result;
  rewriter.setInsertionPoint(softmax.graph(), result->producer());
  expandToWholeBatch(rewriter, *fusion);
  Value* mask = buildMask(rewriter, *fusion);
  if (fusion->mayBeEmpty()) {
    rewriter.replace(result, buildAttentionUnlessEmpty(rewriter, *fusion, mask));
    return true;
  }
  const Values fused = buildAttention(rewriter, *fusion, mask);
  rewriter.replace(result, fused[0]);
  if (fusion->keyCache != nullptr) {
    rewriter.replace(fusion->keyCache->output(), fused[1]);
    rewriter.replace(fusion->valueCache->output(), fused[2]);
  }
  return true;
}

}  // namespace

void addAttentionFusionRules(RuleSet& rules) {
  /// From opset 23. The KV cache becomes the operator's past and present.
  rules.add({.name = "fuse-attention",
             .summary = "Recognize Attention, with its mask, grouped heads and KV cache",
             .roots = {Op::Softmax},
             .apply = fuseAttention,
             .late = true,
             // Padding elimination and early exit cannot cut rows out of an If.
             .waitsFor = Stage::Restructure});
}

}  // namespace onnxopt::attention
