#include "passes/attention/decomposed_attention.h"

#include <cmath>
#include <utility>

#include "ir/ops/operands.h"
#include "passes/attention/grouped_heads.h"
#include "passes/attention/softmax_guards.h"
#include "passes/shapes/input_dimensions.h"

namespace onnxopt::attention {
namespace {

constexpr size_t kMostMasks = 3;
constexpr int kMostFactors = 3;

/// Follows `scores` back through factors to their product.
bool matchProduct(const Value* scores, DecomposedAttention& attention) {
  double scale = 1;
  for (int i = 0; i <= kMostFactors && soleProducer(scores) != nullptr; ++i) {
    if (const auto product = headProductOf(scores)) {
      attention.query = product->left;
      attention.keys = product->right;
      attention.scale = scale;
      return true;
    }
    const auto scaling = scalingOf(scores);
    if (!scaling) break;
    scale *= scaling->number;
    scores = scaling->x;
  }
  return false;
}

bool sameMatrixSize(const Value* a, const Value* b) {
  return dimensionOf(a, -1) == dimensionOf(b, -1) && dimensionOf(a, -2) == dimensionOf(b, -2);
}

/// A mask, and the scores that it is applied to.
struct Masking {
  Mask mask;
  const Value* scores;
};

/// Reshape(Reshape(scores) + mask), where the reshapes undo each other and leave the matrices
/// whole.
std::optional<Masking> regroupedMaskingBy(const Node& reshape, size_t side) {
  const Node* add = soleProducer(reshape.input(0), Op::Add);
  const Node* inner = add != nullptr ? soleProducer(add->input(side), Op::Reshape) : nullptr;
  const Value* result = reshape.output();
  if (inner == nullptr || !sameShape(inner->input(0), result) ||
      !sameShape(inner->output(), add->output()) || !sameMatrixSize(add->output(), result)) {
    return std::nullopt;
  }
  Value* mask = add->input(1 - side);
  Dims from = *add->output()->shape();
  Dims to = *result->shape();
  Dims expansion = from;
  for (size_t fromEnd = 1; fromEnd <= 2; ++fromEnd) {
    const Dim size = dimensionOf(mask, -static_cast<int64_t>(fromEnd));
    from[from.size() - fromEnd] = to[to.size() - fromEnd] = size;
    expansion[expansion.size() - fromEnd] = 1;
  }
  const auto reshaping = planReshape(Builder(reshape.graph()), from, to);
  if (!reshaping || !InputDimensions(reshape.model()).covers(expansion)) return std::nullopt;
  return Masking{{.value = mask, .regrouping = Regrouping{expansion, *reshaping}}, inner->input(0)};
}

/// What `node` does, if it masks scores that come in as operand `side` of an Add.
std::optional<Masking> maskingBy(const Node& node, size_t side) {
  if (node.is(Op::Reshape)) return regroupedMaskingBy(node, side);
  if (!node.is(Op::Add)) return std::nullopt;
  return Masking{{node.input(1 - side)}, node.input(side)};
}

bool matchScores(const Value* scores, size_t masksLeft, DecomposedAttention& attention) {
  if (matchProduct(scores, attention)) return true;
  const Node* node = soleProducer(scores);
  if (node == nullptr || masksLeft == 0 || !scores->rank()) return false;
  for (size_t side = 0; side < 2; ++side) {
    const auto masking = maskingBy(*node, side);
    if (masking && masking->mask.value->rank() &&
        matchScores(masking->scores, masksLeft - 1, attention)) {
      attention.masks.push_back(masking->mask);
      return true;
    }
  }
  return false;
}

/// Follows the probabilities through a guard and a Cast to their product with the values.
bool matchResult(Value* probabilities, DecomposedAttention& attention) {
  const auto passGuard = [&] {
    if (attention.guard != nullptr) return;
    attention.guard = guardOf(probabilities);
    if (attention.guard != nullptr) probabilities = attention.guard->output();
  };
  passGuard();
  if (const Node* cast = soleReader(probabilities, Op::Cast)) probabilities = cast->output();
  passGuard();
  // The product is one node, or three with grouped heads.
  Value* result = probabilities;
  for (int i = 0; i < 3; ++i) {
    const Node* reader = soleReader(result);
    if (reader == nullptr || reader->output() == nullptr) return false;
    result = reader->output();
    const auto product = headProductOf(result);
    if (product && product->left == probabilities) {
      attention.values = product->right;
      attention.result = result;
      return true;
    }
  }
  return false;
}

}  // namespace

std::optional<ScalarOperation> scalingOf(const Value* value) {
  auto scaling = scalarOperationOf(value->producer(), Op::Mul);
  if (const auto division = scalarOperationOf(value->producer(), Op::Div))
    scaling = {division->x, 1 / division->number};
  return scaling && std::isnormal(scaling->number) && scaling->number > 0 ? scaling : std::nullopt;
}

std::optional<DecomposedAttention> attentionAround(const Node& softmax) {
  const Value* scores = softmax.input(0);
  const size_t rank = scores->rank().value_or(0);
  if ((rank != 3 && rank != 4) || axisOf(softmax) != rank - 1) return std::nullopt;
  // Half precision is often widened for the Softmax alone.
  const Node* widening = soleProducer(scores, Op::Cast);
  DecomposedAttention attention{.softmax = &softmax};
  if (!matchScores(widening != nullptr ? widening->input(0) : scores, kMostMasks, attention) ||
      !matchResult(softmax.output(), attention) ||
      !isLossless(attention.query->dtype(), scores->dtype())) {
    return std::nullopt;
  }
  const auto fits = [&](const Value* value) {
    return value->rank() == rank && value->dtype() == attention.query->dtype();
  };
  const bool allFit = fits(attention.query) && fits(attention.keys) && fits(attention.values) &&
                      fits(attention.result);
  return allFit ? std::optional(std::move(attention)) : std::nullopt;
}

}  // namespace onnxopt::attention
