#include "passes/fuse/scaling.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/ops/operands.h"
#include "ir/ops/window.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/absorption.h"
#include "passes/precision/stamp.h"

namespace onnxopt::fuse {
namespace {

/// Folding a larger offset forward would make a layer subtract large sums from each other.
constexpr double kLargestInputShift = 16;

/// Whether the weights are, or will be, rounded to fewer bits. All features of a weight then share
/// one range, so a scale for each must stay outside it.
bool roundsWeights(const Rewriter& rewriter) {
  return rewriter.options().precision.type || precision::stampOf(rewriter.model());
}

/// Whether the factors of `affine` lie too far apart to share the range of float16 or of a table.
bool hasWideFactors(const Affine& affine) {
  constexpr double kWidestRatio = 256;
  if (affine.scale.empty()) return false;
  const auto [least, most] =
      std::ranges::minmax(affine.scale, {}, [](double factor) { return std::abs(factor); });
  return std::abs(most) > kWidestRatio * std::abs(least);
}

// Conv(x, w, b) * s + t -> Conv(x, w * s, b * s + t), and the like for other layers and through
// the operators between; see pushdownsThrough. One node goes and none is added.
bool foldIntoProducer(Node& node, Rewriter& rewriter) {
  if (std::ranges::none_of(node.operands(),
                           [](const Use& use) { return soleProducer(use.value()) != nullptr; })) {
    return false;
  }
  const auto operation = affineOperationOf(node);
  if (!operation) {
    if (node.is(Op::BatchNormalization) && readsMissingData(node)) {
      rewriter.noteSkipped(node, kSkippedForMissingData);
    }
    return false;
  }
  const auto& [x, affine] = *operation;
  // The factors of a BatchNormalization undo the spread of the filters, unless one is dead.
  if (!node.is(Op::BatchNormalization) && hasWideFactors(affine) && roundsWeights(rewriter))
    return false;
  // MatMul has no bias, so an Add takes the place of a BatchNormalization.
  TensorPtr bias;
  if (node.is(Op::BatchNormalization) && sourceOfReshape(x)->producerIf(Op::MatMul) != nullptr) {
    bias = mapped(*Tensor::scalar(x->dtype(), 0), {{}, affine.shift, affine.axesAfter});
    if (bias == nullptr) return false;
  }
  Value* result = absorbAffine(x, bias ? affine.withoutShift() : affine, node, rewriter);
  if (result == nullptr) return false;
  if (bias) result = rewriter.create(Op::Add, {result, rewriter.constant(std::move(bias))});
  rewriter.replaceNode(node, {result});
  return true;
}

// A run of factors is merged first, so that the weights before it are rewritten once.
bool foldScale(Node& node, Rewriter& rewriter) {
  Node* next = soleReader(node.output());
  const bool isRun = next != nullptr && (next->is(Op::Mul) || next->is(Op::Div));
  return (isRun && foldIntoProducer(*next, rewriter)) || foldIntoProducer(node, rewriter);
}

// MatMul(a * s, b) -> MatMul(a, b * s), where whatever computes b can take the factor.
//
// Attention scales queries and keys alike, though the keys may also be an output.
bool moveFactorAcrossMatMul(Node& matMul, Rewriter& rewriter) {
  for (size_t side = 0; side < 2; ++side) {
    const Node* scaling = soleProducer(matMul.input(side));
    Value* other = matMul.input(1 - side);
    if (scaling == nullptr || soleProducer(other) == nullptr || bitWidth(other->dtype()) <= 16) {
      continue;
    }
    const auto operation = affineOperationOf(*scaling);
    if (!operation || !operation->affine.isFactor() || risksFault("decomposed-fusion", *scaling))
      continue;
    Values inputs(2);
    inputs[1 - side] = absorbAffine(other, operation->affine, matMul, rewriter);
    if (inputs[1 - side] == nullptr) continue;
    // Absorbing may have rebuilt a Split that the factor's operand comes from.
    inputs[side] = affineOperationOf(*scaling)->x;
    rewriter.replaceNode(matMul, {rewriter.createLike(matMul, inputs).output()});
    return true;
  }
  return false;
}

/// A layer's weights as [outputs, inputs, taps] or, with `inputsFirst`, as [inputs, outputs].
struct WeightLayout {
  int64_t outputs;
  int64_t inputs;
  int64_t taps = 1;
  bool inputsFirst = false;
  /// How many axes follow the input channels, in the layer's input and in its weights.
  size_t inputAxesAfter = 0;
  size_t weightAxesAfter = 0;
};

std::optional<WeightLayout> weightLayoutOf(const Node& layer) {
  const TensorPtr& weights = layer.input(1)->constant();
  if (weights == nullptr || weights->rank() < 2 || weights->elementCount() == 0)
    return std::nullopt;
  const Ints& dims = weights->dims();
  if (layer.is(Op::Conv)) {
    if (layer.intAttribute("group", 1) != 1) return std::nullopt;
    const int64_t taps = weights->elementCount() / dims[0] / dims[1];
    return WeightLayout{dims[0], dims[1], taps, false, dims.size() - 2, dims.size() - 2};
  }
  if (dims.size() != 2 || layer.intAttribute("transA", 0) != 0) return std::nullopt;
  if (layer.intAttribute("transB", 0) != 0) return WeightLayout{dims[0], dims[1]};
  return WeightLayout{dims[1], dims[0], 1, true, 0, 1};
}

/// Whether `layer` has a bias that can stand for an offset of its input. Padding has no offset.
bool takesInputShift(const Node& layer, const Affine& affine) {
  const auto window = layer.is(Op::Conv) ? windowOf(layer) : std::nullopt;
  const Value* bias = layer.input(2);
  return (layer.is(Op::Gemm) || (window && !window->isPadded())) &&
         layer.floatAttribute("alpha", 1) == 1 && layer.floatAttribute("beta", 1) == 1 &&
         (bias == nullptr || isPerChannel(bias, 0)) &&
         std::ranges::all_of(affine.shift,
                             [](double shift) { return std::abs(shift) <= kLargestInputShift; });
}

/// The layer's bias, plus what its weights make of `shift`. Null if that is out of range.
TensorPtr shiftedBias(const Node& layer, const WeightLayout& layout,
                      std::span<const double> shift) {
  const TensorPtr& weights = layer.input(1)->constant();
  const int64_t rowLength = weights->elementCount() / weights->dims()[0];
  const uint64_t rowBytes = weights->byteSize() / weights->dims()[0];
  Affine response{.shift = std::vector<double>(layout.outputs)};
  for (int64_t row = 0; row < weights->dims()[0]; ++row) {
    std::string bytes(weights->bytes(row * rowBytes, rowBytes)->view());
    const auto elements =
        *Tensor::fromBytes(weights->dtype(), {rowLength}, std::move(bytes))->toDoubles();
    for (int64_t i = 0; i < rowLength; ++i) {
      const int64_t input = layout.inputsFirst ? row : i / layout.taps;
      response.shift[layout.inputsFirst ? i : row] += elements[i] * shift[input % shift.size()];
    }
  }
  const Value* bias = layer.input(2);
  if (bias == nullptr) return mapped(*Tensor::scalar(weights->dtype(), 0)->reshaped({1}), response);
  const int64_t count = bias->constant()->elementCount();
  return count == 1 || count == layout.outputs ? mapped(*bias->constant(), response) : nullptr;
}

// Conv(x * s + t, w, b) -> Conv(x, w * s, b + w . t), and the same for Gemm and MatMul.
bool foldIntoLayer(Node& layer, const Node& source, Rewriter& rewriter) {
  const auto layout = weightLayoutOf(layer);
  const auto operation = layout ? affineOperationOf(source) : std::nullopt;
  if (!operation || bitWidth(operation->x->dtype()) <= 16 || isInQuantizedGroup(source))
    return false;
  const auto& [x, affine] = *operation;
  if (!affine.isUniform() && (affine.axesAfter != layout->inputAxesAfter ||
                              std::cmp_not_equal(affine.channels(), layout->inputs))) {
    return false;
  }
  // An offset would take up the range of a product's input, which is quantized around zero.
  const bool suitsFewBits = layer.is(Op::Conv) ? affine.isUniform() : affine.isFactor();
  if (!suitsFewBits && roundsWeights(rewriter)) return false;
  if (!affine.shift.empty() && !takesInputShift(layer, affine)) return false;
  if (!affine.isExact() && feedsDiscontinuity(layer.output())) return false;
  if (readsMissingData(layer)) {
    rewriter.noteSkipped(source, kSkippedForMissingData);
    return false;
  }
  const Value* weights = layer.input(1);
  if (!mayRewriteFor(source, *weights->constant())) return false;
  const bool copies = !affine.scale.empty() && !weights->hasOneUse();
  const uint64_t biasBytes = affine.shift.empty() ? 0 : layout->outputs * bitWidth(x->dtype()) / 8;
  if (!rewriter.affords((copies ? weights->constant()->byteSize() : 0) + biasBytes, {&source})) {
    return false;
  }

  TensorPtr scaled;
  TensorPtr bias;
  if (!affine.scale.empty()) {
    scaled = mapped(*weights->constant(), affine.withoutShift().along(layout->weightAxesAfter));
    if (scaled == nullptr) return false;
  }
  if (!affine.shift.empty()) {
    bias = shiftedBias(layer, *layout, affine.shift);
    if (bias == nullptr) return false;
  }
  if (scaled) rewriter.setInput(layer, 1, successorOf(weights, std::move(scaled), rewriter));
  if (bias) rewriter.setInput(layer, 2, successorOf(layer.input(2), std::move(bias), rewriter));
  rewriter.setInput(layer, 0, x);
  return true;
}

bool foldIntoReader(Node& layer, Rewriter& rewriter) {
  const Node* source = soleProducer(layer.input(0));
  return source != nullptr && !risksFault("decomposed-fusion", *source) &&
         foldIntoLayer(layer, *source, rewriter);
}

bool foldFusableIntoReader(Node& layer, Rewriter& rewriter) {
  const Node* source = soleProducer(layer.input(0));
  return source != nullptr && risksFault("decomposed-fusion", *source) &&
         foldIntoLayer(layer, *source, rewriter);
}

/// Whether a Conv reads `shifted`, and cannot take its offset into the bias.
bool staysBeforeConv(const Value& shifted) {
  return mayBeReadBy(&shifted, [&](const Node& reader) {
    const auto window = reader.is(Op::Conv) ? windowOf(reader) : std::nullopt;
    return window && (window->isPadded() || window->groups != 1 || !shifted.hasOneUse());
  });
}

// x * s + t -> BatchNormalization(x, s, t, 0, 1), for one s and t to a channel of an image.
//
// In front of a Conv it pays for a single s and t too, since runtimes keep their blocked layout.
// The variance and epsilon add up to exactly 1. Some runtimes refuse an epsilon of 0.
bool fuseScaleAndShift(Node& add, Rewriter& rewriter) {
  constexpr float kEpsilon = 0x1p-10F;
  const size_t rank = add.output()->rank().value_or(0);
  if (rank < 4 || !rewriter.has(Op::BatchNormalization) || add.output()->dtype() != DType::Float)
    return false;
  const auto shifted = affineOperationOf(add);
  const Node* mul = shifted ? soleProducer(shifted->x, Op::Mul) : nullptr;
  const auto scaled = mul != nullptr ? affineOperationOf(*mul) : std::nullopt;
  if (!scaled || risksFault("decomposed-fusion", add) || isInQuantizedGroup(*mul)) return false;
  const size_t channels = dimensionOf(add.output(), 1).constant().value_or(0);
  const auto isByChannel = [&](const Affine& affine) {
    return affine.channels() == channels && affine.axesAfter == rank - 2;
  };
  const bool fits = scaled->affine.isUniform() && shifted->affine.isUniform()
                        ? staysBeforeConv(*add.output())
                        : isByChannel(scaled->affine) && isByChannel(shifted->affine);
  if (channels <= 1 || !fits || !rewriter.affords(4 * channels * sizeof(float), {&add, mul})) {
    return false;
  }
  Values inputs{scaled->x};
  for (std::vector<double> numbers :
       {scaled->affine.scale, shifted->affine.shift, std::vector(channels, 0.0),
        std::vector(channels, 1.0 - kEpsilon)}) {
    numbers.resize(channels, numbers.front());
    inputs.push_back(rewriter.constant(channelTensor(DType::Float, numbers, 0)));
  }
  rewriter.replaceNode(add,
                       {rewriter.create(Op::BatchNormalization, inputs, {{"epsilon", kEpsilon}})});
  return true;
}

// (x + a) + b -> x + (a + b), and the same for Mul.
//
// Exact for integers, even where they wrap.
bool mergeIntegerSteps(Node& outer, Rewriter& rewriter) {
  const DType dtype = outer.output()->dtype();
  if (!isInteger(dtype)) return false;
  const auto second = scalarOperationOf(&outer, outer.op());
  const auto first = second ? scalarOperationOf(soleProducer(second->x), outer.op()) : std::nullopt;
  if (!first) return false;
  const auto a = intOf(otherOperand(*second->x->producer(), first->x));
  const auto b = intOf(otherOperand(outer, second->x));
  if (!a || !b) return false;
  const auto left = static_cast<uint64_t>(*a);
  const auto right = static_cast<uint64_t>(*b);
  const Ints merged{static_cast<int64_t>(outer.is(Op::Add) ? left + right : left * right)};
  Value* constant = rewriter.constant(Tensor::fromInts(dtype, {}, merged));
  rewriter.setInputs(outer, {first->x, constant});
  return true;
}

}  // namespace

void addScalingRules(RuleSet& rules) {
  /// Into Conv, ConvTranspose, Gemm, MatMul or a normalization. Not in training mode. Also through
  /// reshapes and Concat. After MatMul an Add remains.
  rules.add({.name = "fold-batch-norm",
             .summary = "Fold BatchNormalization into the layer before it",
             .roots = {Op::BatchNormalization},
             .apply = foldIntoProducer});
  /// Mul, Div or Neg, by one number or one for each channel. Passes Concat, operators that only
  /// copy elements, sums, multiplications and Relu, for up to 64 steps.
  rules.add({.name = "fold-scale",
             .summary = "Fold a constant factor into the weights or constants before it",
             .roots = {Op::Mul, Op::Div, Op::Neg},
             .apply = foldScale});
  /// Two bare offsets merge only if they are multiples of 1/256 up to 256, so an epsilon is never
  /// lost.
  rules.add({.name = "fold-bias",
             .summary = "Fold a constant offset into the bias before it",
             .roots = {Op::Add, Op::Sub},
             .apply = foldIntoProducer});
  /// `MatMul(a * s, b)` becomes `MatMul(a, b * s)`. Whatever computes `b` takes the factor.
  rules.add({.name = "move-matmul-factor",
             .summary = "Fold a factor of one MatMul operand into what computes the other",
             .roots = {Op::MatMul},
             .apply = moveFactorAcrossMatMul});
  /// Into Conv, Gemm or MatMul. No groups. An offset is at most 16, and needs a layer that has a
  /// bias input and does not pad.
  rules.add({.name = "fold-input-scale",
             .summary = "Fold a constant factor or offset into the layer after it",
             .roots = {Op::Conv, Op::Gemm, Op::MatMul},
             .apply = foldIntoReader,
             .late = true});
  /// Off because ONNX Runtime then no longer finds the pattern.
  rules.add(
      {.name = "fold-fusable-scale",
       .summary = "Fold the last step of a decomposed Gelu or normalization into the next layer",
       .roots = {Op::Conv, Op::Gemm, Op::MatMul},
       .apply = foldFusableIntoReader,
       .late = true,
       .byDefault = false});
  /// float, rank 4 and up. Also for one scale and one shift, in front of a Conv that cannot take
  /// them.
  rules.add({.name = "fuse-scale-and-shift",
             .summary = "Turn Mul and Add by channel into BatchNormalization",
             .roots = {Op::Add},
             .apply = fuseScaleAndShift,
             .late = true});
  rules.add({.name = "merge-integer-steps",
             .summary = "Merge two Adds or two Muls of constant integers",
             .roots = {Op::Add, Op::Mul},
             .apply = mergeIntegerSteps});
}

}  // namespace onnxopt::fuse
