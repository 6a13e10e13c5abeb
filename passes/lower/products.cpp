#include <cmath>
#include <limits>

#include "ir/ops/operands.h"
#include "passes/lower/decompositions.h"

namespace onnxopt::lower {
namespace {

/// [batch, tokens, heads * size] as [batch, tokens, heads, size].
Value* splitHeads(Value* x, int64_t heads, Decomposer& builder) {
  Value* count = builder.list({heads});
  Value* size = builder.div(builder.dimensions(x, 2, 3), count);
  return builder.reshapeTo(x, builder.concat({builder.dimensions(x, 0, 2), count, size}, 0));
}

Value* mergeHeads(Value* x, Decomposer& builder) {
  Value* width = builder.mul(builder.dimensions(x, 2, 3), builder.dimensions(x, 3, 4));
  return builder.reshapeTo(x, builder.concat({builder.dimensions(x, 0, 2), width}, 0));
}

Value* swapTokensAndHeads(Value* x, Decomposer& builder) {
  return builder.transpose(x, {0, 2, 1, 3});
}

/// Gives each head of `queries` its own copy of the head of `x` that its group shares.
Value* repeatHeads(Value* x, Value* queries, Decomposer& builder) {
  if (dimensionOf(x, 1) == dimensionOf(queries, 1)) return x;
  Value* heads = builder.sizeOf(queries, 1);
  Value* groupSize = builder.div(heads, builder.sizeOf(x, 1));
  return builder.gather(x, builder.div(builder.iota(heads), groupSize), 1);
}

/// What an Attention adds to its scores, or null: its mask, and -inf for each key that its position
/// hides.
Value* attentionBias(const Node& node, Value* queries, Value* keys, Decomposer& builder) {
  Value* zero = builder.like(queries, 0);
  Value* hidden = builder.like(queries, -HUGE_VAL);
  Value* keyCount = builder.sizeOf(keys, 2);
  Value* bias = node.input(3);
  if (bias != nullptr) {
    bias = bias->dtype() == DType::Bool ? builder.where(bias, zero, hidden)
                                        : builder.castIfNeeded(bias, queries->dtype());
    // From opset 24, a mask may end before the keys do.
    if (builder.opset() >= 24 && dimensionOf(bias, -1) != dimensionOf(keys, 2)) {
      Value* missing = builder.unsqueeze(builder.sub(keyCount, builder.sizeOf(bias, -1)), {0});
      Value* pads = builder.concat({builder.list({0}), missing}, 0);
      bias = builder.create(Op::Pad, {bias, pads, hidden, builder.list({-1})});
    }
  }
  const auto hide = [&](Value* condition) {
    Value* more = builder.where(condition, hidden, zero);
    bias = bias != nullptr ? builder.add(bias, more) : more;
  };
  Value* queryCount = builder.sizeOf(queries, 2);
  Value* keyPositions = builder.iota(keyCount);
  Value* positions = builder.unsqueeze(builder.iota(queryCount), {1});
  if (node.input(6) != nullptr) {
    Value* lengths = builder.unsqueeze(node.input(6), {1, 2, 3});
    hide(builder.create(Op::Not, {builder.less(keyPositions, lengths)}));
    positions = builder.add(positions, builder.sub(lengths, queryCount));
  } else if (node.input(4) != nullptr) {
    positions = builder.add(positions, builder.sizeOf(node.input(4), 2));
  }
  if (node.intAttribute("is_causal", 0) != 0) hide(builder.less(positions, keyPositions));
  if (const int64_t reach = node.intAttribute("right_window_size", -1); reach >= 0)
    hide(builder.less(builder.integer(reach), builder.sub(keyPositions, positions)));
  if (const int64_t reach = node.intAttribute("left_window_size", -1); reach >= 0)
    hide(builder.less(builder.integer(reach), builder.sub(positions, keyPositions)));
  return bias;
}

/// The scale is shared out between the factors, so that float16 scores do not overflow before it.
Value* scaledScores(const Node& node, Value* queries, Value* keys, Decomposer& builder) {
  Value* ofKeys = nullptr;
  Value* ofQueries = nullptr;
  // ONNX Runtime takes a scale of 0 for none.
  if (const float scale = node.floatAttribute("scale", 0); scale != 0) {
    ofKeys = builder.like(queries, std::sqrt(std::abs(scale)));
    ofQueries = builder.like(queries, std::copysign(std::sqrt(std::abs(scale)), scale));
  } else {
    Value* size = builder.cast(builder.sizeOf(queries, 3), queries->dtype());
    ofKeys = ofQueries = builder.create(Op::Pow, {size, builder.like(queries, -0.25)});
  }
  return builder.create(Op::MatMul, {builder.mul(queries, ofQueries),
                                     builder.transpose(builder.mul(keys, ofKeys), {0, 1, 3, 2})});
}

}  // namespace

// ONNX's body gives NaN for a query that sees no key, where the operator gives zeros.
Values decomposeAttention(const Node& node, Decomposer& builder) {
  const bool hasMergedHeads = node.input(0)->rank() == 3;
  const DType dtype = node.input(0)->dtype();
  const int64_t queryHeads = node.intAttribute("q_num_heads", 0);
  const int64_t keyHeads = node.intAttribute("kv_num_heads", 0);
  if (!isFloat(dtype) ||
      (hasMergedHeads ? std::min(queryHeads, keyHeads) < 1 : node.input(0)->rank() != 4)) {
    return {};
  }
  const auto operand = [&](size_t index, int64_t heads, Value* past) {
    Value* x = node.input(index);
    if (hasMergedHeads) x = swapTokensAndHeads(splitHeads(x, heads, builder), builder);
    return past != nullptr ? builder.concat({past, x}, 2) : x;
  };
  Value* queries = operand(0, queryHeads, nullptr);
  Value* keys = operand(1, keyHeads, node.input(4));
  Value* values = operand(2, keyHeads, node.input(5));

  Value* scores = scaledScores(node, queries, repeatHeads(keys, queries, builder), builder);
  Value* capped = scores;
  if (const float cap = node.floatAttribute("softcap", 0); cap > 0) {
    Value* limit = builder.like(scores, cap);
    capped = builder.mul(builder.create(Op::Tanh, {builder.div(scores, limit)}), limit);
  }
  Value* bias = attentionBias(node, queries, keys, builder);
  Value* masked = bias != nullptr ? builder.add(capped, bias) : capped;
  const auto precision =
      static_cast<DType>(node.intAttribute("softmax_precision", static_cast<int64_t>(dtype)));
  Value* widened = bitWidth(precision) > bitWidth(dtype) ? builder.cast(masked, precision) : masked;
  Value* weights =
      builder.castIfNeeded(builder.create(Op::Softmax, {widened}, {{"axis", int64_t{-1}}}), dtype);
  // is_causal alone leaves each query the first key. See the fault `attention-lowest-mask`.
  if (node.input(3) != nullptr || node.input(6) != nullptr ||
      node.intAttribute("left_window_size", -1) >= 0) {
    const int64_t lastAxis = static_cast<int64_t>(bias->rank().value_or(0)) - 1;
    Value* best = builder.reduce(Op::ReduceMax, bias, {lastAxis}, true);
    Value* seesNothing =
        builder.create(Op::LessOrEqual, {best, builder.like(best, -largestFiniteOf(dtype))});
    weights = builder.where(seesNothing, builder.like(weights, 0), weights);
  }

  Value* shared = builder.castIfNeeded(repeatHeads(values, queries, builder), dtype);
  Value* result = builder.create(Op::MatMul, {weights, shared});
  if (hasMergedHeads) result = mergeHeads(swapTokensAndHeads(result, builder), builder);
  const Values stages{scores, capped, masked, weights};
  const int64_t stage = node.intAttribute("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) return {};
  return {result, keys, values, stages[stage]};
}

Values decomposeGemm(const Node& node, Decomposer& builder) {
  if (!isFloat(node.input(0)->dtype())) return {};
  const auto factor = [&](size_t index, std::string_view transposes) {
    Value* x = node.input(index);
    return node.intAttribute(transposes, 0) != 0 ? builder.transpose(x, {1, 0}) : x;
  };
  const auto scaled = [&](Value* x, std::string_view coefficient) {
    const float number = node.floatAttribute(coefficient, 1);
    return number != 1 ? builder.mul(x, builder.like(x, number)) : x;
  };
  Value* product =
      scaled(builder.create(Op::MatMul, {factor(0, "transA"), factor(1, "transB")}), "alpha");
  // Runtimes do not read the addend if beta is 0, even where it is NaN.
  if (node.input(2) == nullptr || node.floatAttribute("beta", 1) == 0) return {product};
  return {builder.add(product, scaled(node.input(2), "beta"))};
}

// ONNX's body reshapes with -1, which fails without tokens.
Values decomposeRotaryEmbedding(const Node& node, Decomposer& builder) {
  constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
  Value* x = node.input(0);
  const bool hasMergedHeads = x->rank() == 3;
  const int64_t heads = node.intAttribute("num_heads", 0);
  if (hasMergedHeads ? heads < 1 : x->rank() != 4) return {};
  if (hasMergedHeads) x = splitHeads(x, heads, builder);
  const auto table = [&](size_t index) {
    Value* rows = node.input(index);
    if (node.input(3) != nullptr) rows = builder.gather(rows, node.input(3));
    return builder.unsqueeze(rows, {hasMergedHeads ? 2 : 1});
  };
  Value* cosines = table(1);
  Value* sines = table(2);
  const int64_t given = node.intAttribute("rotary_embedding_dim", 0);
  Value* width = given > 0 ? builder.list({given}) : builder.dimensions(x, 3, 4);
  Value* half = builder.div(width, builder.list({2}));
  const auto part = [&](Value* begin, Value* end, int64_t step) {
    return builder.create(Op::Slice, {x, begin, end, builder.list({3}), builder.list({step})});
  };
  const bool isInterleaved = node.intAttribute("interleaved", 0) != 0;
  Value* first =
      isInterleaved ? part(builder.list({0}), width, 2) : part(builder.list({0}), half, 1);
  Value* second = isInterleaved ? part(builder.list({1}), width, 2) : part(half, width, 1);
  Value* real = builder.sub(builder.mul(first, cosines), builder.mul(second, sines));
  Value* imaginary = builder.add(builder.mul(first, sines), builder.mul(second, cosines));
  Values parts{real, imaginary};
  if (isInterleaved) {
    Value* pairs =
        builder.concat({builder.unsqueeze(real, {4}), builder.unsqueeze(imaginary, {4})}, 4);
    parts = {builder.reshapeTo(pairs, builder.concat({builder.dimensions(x, 0, 3), width}, 0))};
  }
  if (given > 0 && dimensionOf(x, 3) != given)
    parts.push_back(part(width, builder.list({kEnd}), 1));
  Value* result = builder.concat(parts, 3);
  return {hasMergedHeads ? mergeHeads(result, builder) : result};
}

}  // namespace onnxopt::lower
