#include "passes/fuse/linearity.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/ops/operands.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"

namespace onnxopt::fuse {
namespace {

using Pushdowns = std::vector<Pushdown>;

constexpr size_t kMostOperands = 8;
constexpr int64_t kMostChannels = 1 << 20;
/// A larger offset may be there to round: (x + 2^23) - 2^23.
constexpr double kLargestPlainOffset = 256;

Dim channelsOf(const Value* value, size_t axesAfter) {
  return dimensionOf(value, -1 - static_cast<int64_t>(axesAfter));
}

/// Whether `affine` can be applied to an operand that broadcasts into the result.
bool fits(const Value* operand, const Affine& affine) {
  if (operand == nullptr) return false;
  return affine.isUniform() ||
         (operand->constant() != nullptr && operand->constant()->elementCount() == 1) ||
         channelsOf(operand, affine.axesAfter) == Dim(static_cast<int64_t>(affine.channels()));
}

/// Each number `times` times in a row.
std::vector<double> repeated(const std::vector<double>& numbers, size_t times) {
  std::vector<double> result;
  result.reserve(numbers.size() * times);
  for (const double number : numbers) result.insert(result.end(), times, number);
  return result;
}

Affine repeated(const Affine& affine, size_t times, size_t axesAfter) {
  return {repeated(affine.scale, times), repeated(affine.shift, times), axesAfter};
}

/// ConvTranspose's weights are [input channels, output channels of one group, ...].
std::optional<Affine> transposedKernelMap(const Node& conv, const Affine& affine) {
  const Ints& dims = conv.input(1)->constant()->dims();
  const int64_t groups = conv.intAttribute("group", 1);
  if (dims.size() < 3 || groups <= 0 || dims[0] % groups != 0 ||
      std::ssize(affine.scale) / groups != dims[1]) {
    return std::nullopt;
  }
  Affine map{.axesAfter = dims.size() - 2};
  for (int64_t row = 0; row < dims[0]; ++row) {
    const auto first = affine.scale.begin() + (row / (dims[0] / groups) * dims[1]);
    map.scale.insert(map.scale.end(), first, first + dims[1]);
  }
  return map;
}

std::optional<Affine> weightMap(const Node& layer, const Affine& affine) {
  const Value* weights = layer.input(1);
  if (weights->constant() == nullptr || weights->constant()->rank() == 0) return std::nullopt;
  if (affine.isUniform()) return affine.withoutShift();
  if (layer.is(Op::ConvTranspose)) return transposedKernelMap(layer, affine);
  const bool channelsLast = layer.is(Op::Gemm) && layer.intAttribute("transB", 0) == 0;
  Affine map = affine.withoutShift().along(channelsLast ? 0 : weights->constant()->rank() - 1);
  if (weights->constant()->elementCount() == 1 || !fits(weights, map)) return std::nullopt;
  return map;
}

/// How many axes of a layer's result follow the one that its weights and bias index.
std::optional<size_t> channelAxisOf(const Node& layer) {
  const size_t rank = layer.output()->rank().value_or(0);
  if (layer.is(Op::LayerNormalization) || layer.is(Op::RMSNormalization)) {
    const bool plain = rank > 0 && axisOf(layer) == rank - 1 && layer.input(1)->rank() == 1U;
    return plain ? std::optional<size_t>(0) : std::nullopt;
  }
  return rank >= 2 ? std::optional(rank - 2) : std::nullopt;
}

/// Adds the change of the bias to `pushdown`, and says whether there is a way.
bool mapBias(const Node& layer, const Affine& affine, size_t axesAfter, Pushdown& pushdown) {
  const Value* bias = layer.input(2);
  if (bias == nullptr) {
    if (affine.shift.empty()) return true;
    const auto channels = channelsOf(layer.output(), axesAfter).constant();
    if (!channels || *channels <= 0 || *channels > kMostChannels) return false;
    const size_t times = affine.isUniform() ? *channels : 1;
    pushdown.operands.push_back({2, {.shift = repeated(affine.shift, times)}});
    return !layer.is(Op::RMSNormalization);
  }
  Affine map = affine.along(0);
  if (const double beta = layer.floatAttribute("beta", 1); beta != 1) {
    if (!std::isnormal(beta)) return false;
    map.scale.resize(map.channels(), 1);
    for (double& factor : map.scale) factor *= beta;
  }
  pushdown.operands.push_back({2, map});
  return bias->constant() != nullptr && fits(bias, map);
}

// (w . x + b) * s + t = (w * s) . x + (b * s + t), for each output channel.
Pushdowns throughLayer(Node& layer, const Affine& affine) {
  // The parameters of a BatchNormalization may have fewer bits than its result.
  if (layer.is(Op::BatchNormalization) && layer.input(1)->dtype() != layer.output()->dtype()) {
    return {};
  }
  const auto axesAfter = channelAxisOf(layer);
  if (!axesAfter || (!affine.isUniform() && affine.axesAfter != *axesAfter)) return {};
  Pushdown pushdown{&layer, {}};
  if (!affine.scale.empty()) {
    auto map = weightMap(layer, affine);
    if (!map) return {};
    pushdown.operands.push_back({1, std::move(*map)});
  }
  if (!mapBias(layer, affine, *axesAfter, pushdown)) return {};
  if (layer.findAttribute("beta") != nullptr) pushdown.overrides.push_back({"beta", 1.0F});
  return {std::move(pushdown)};
}

// Gemm has attributes for one factor, so its weights need be neither read nor copied.
Pushdowns throughGemm(Node& gemm, const Affine& affine) {
  if (!affine.isFactor() || gemm.output()->dtype() == DType::Double) {
    return throughLayer(gemm, affine);
  }
  Pushdown pushdown{&gemm, {}};
  for (const char* name : {"alpha", "beta"}) {
    const auto factor = static_cast<float>(gemm.floatAttribute(name, 1) * affine.scale[0]);
    if (!std::isnormal(factor)) return {};
    pushdown.overrides.push_back({name, factor});
    if (gemm.input(2) == nullptr) break;
  }
  return {std::move(pushdown)};
}

/// One pushdown for each operand that can take `affine` alone, constants first.
Pushdowns throughEither(Node& node, const Affine& affine) {
  Pushdowns pushdowns;
  for (size_t side = 0; side < 2; ++side) {
    if (fits(node.input(side), affine)) pushdowns.push_back({&node, {{side, affine}}});
  }
  if (node.input(1)->isConstant()) std::ranges::reverse(pushdowns);
  return pushdowns;
}

Pushdowns throughMatMul(Node& matMul, const Affine& affine) {
  if (affine.isUniform()) return throughEither(matMul, affine);
  const Value* right = matMul.input(1);
  if (affine.axesAfter != 0 || right->rank().value_or(0) < 2 || !fits(right, affine)) return {};
  return {{&matMul, {{1, affine}}}};
}

/// Whether a factor could make an element of `divisor` subnormal, and so cost the quotient its
/// precision.
bool mayUnderflow(const Value* divisor) {
  const auto isTiny = [](double number) { return number != 0 && std::abs(number) < 0x1p-100; };
  const auto numbers = divisor->constant() ? divisor->constant()->toDoubles() : std::nullopt;
  return numbers && std::ranges::any_of(*numbers, isTiny);
}

Pushdowns throughDiv(Node& div, const Affine& affine) {
  const size_t side = div.input(1)->isConstant() ? 1 : 0;
  Affine map = affine;
  if (side == 1) {
    if (mayUnderflow(div.input(1))) return {};
    for (double& factor : map.scale) factor = 1 / factor;
  }
  if (!fits(div.input(side), map)) return {};
  return {{&div, {{side, std::move(map)}}}};
}

/// Whether two offsets may be added up beforehand. In (1 - x) + 1e-9 the second would be lost,
/// while after a MatMul the first is a bias, which takes what a layer's own would.
bool mayMergeOffsets(const Value* x, const Value* offset, const Affine& affine) {
  if (x->producerIf(Op::MatMul) != nullptr) return true;
  const auto first = scalarOf(offset);
  if (!first || !affine.isUniform() || !affine.scale.empty()) return false;
  const auto isPlain = [](double number) {
    return std::abs(number) <= kLargestPlainOffset &&
           std::trunc(number * kLargestPlainOffset) == number * kLargestPlainOffset;
  };
  return isPlain(*first) && isPlain(affine.shift[0]);
}

// A factor applies to both terms of a sum, and an offset to the one that is constant.
Pushdowns throughSum(Node& sum, const Affine& affine) {
  const size_t side = sum.input(1)->isConstant() ? 1 : 0;
  const Value* offset = sum.input(side);
  const Value* x = sum.input(1 - side);
  Affine offsetMap = affine;
  if (!affine.shift.empty()) {
    if (!offset->isConstant() || !mayMergeOffsets(x, offset, affine)) return {};
    if (sum.is(Op::Sub) && side == 1) {
      for (double& number : offsetMap.shift) number = -number;
    }
  }
  if (!fits(offset, affine) || !fits(x, affine)) return {};
  Pushdown pushdown{&sum, {{side, std::move(offsetMap)}}};
  if (!affine.scale.empty()) pushdown.operands.push_back({1 - side, affine.withoutShift()});
  return {std::move(pushdown)};
}

/// The axis of the result of `node` along which `affine` varies.
std::optional<size_t> resultAxisOf(const Node& node, const Affine& affine) {
  return normalizeAxis(-1 - static_cast<int64_t>(affine.axesAfter),
                       node.output()->rank().value_or(0));
}

// The channels lie within one axis of the input, where each repeats and all may do so in turn.
Pushdowns throughReshaping(Node& reshaping, const Affine& affine) {
  const Dims* from = reshaping.input(0)->shape();
  const auto axis = resultAxisOf(reshaping, affine);
  const auto channels = static_cast<int64_t>(affine.channels());
  const auto part = from != nullptr && axis
                        ? throughReshape({*axis}, channels, *reshaping.output()->shape(), *from)
                        : std::nullopt;
  const int64_t size = part ? (*from)[part->axis].constant().value_or(0) : 0;
  if (size <= 0 || size > kMostChannels || !part->step.isConstant()) return {};
  const Affine once = repeated(affine, part->step.offset(), from->size() - 1 - part->axis);
  Affine map{.axesAfter = once.axesAfter};
  while (std::cmp_less(map.channels(), size)) {
    map.scale.insert(map.scale.end(), once.scale.begin(), once.scale.end());
    map.shift.insert(map.shift.end(), once.shift.begin(), once.shift.end());
  }
  return {{&reshaping, {{0, std::move(map)}}}};
}

// Each operand takes the numbers of its own channels.
Pushdowns throughJoinedAxis(Node& concat, const Affine& affine) {
  Pushdown pushdown{&concat, {}};
  int64_t first = 0;
  for (const Use& use : concat.operands()) {
    const int64_t size = channelsOf(use.value(), affine.axesAfter).constant().value_or(0);
    if (size <= 0 || std::cmp_greater(first + size, affine.channels())) return {};
    const auto partOf = [&](const std::vector<double>& numbers) {
      return numbers.empty() ? numbers
                             : std::vector(numbers.begin() + first, numbers.begin() + first + size);
    };
    pushdown.operands.push_back(
        {use.index(), {partOf(affine.scale), partOf(affine.shift), affine.axesAfter}});
    first += size;
  }
  return {std::move(pushdown)};
}

// Copying elements commutes with any map of them, as long as each channel can be followed.
Pushdowns throughCopy(Node& node, const Affine& affine) {
  Pushdown pushdown{&node, {}};
  const std::span<const Use> data = dataOperandsOf(node);
  if (affine.isUniform()) {
    for (const Use& use : data) pushdown.operands.push_back({use.index(), affine});
    return {std::move(pushdown)};
  }
  if (isReshaping(node.op())) return throughReshaping(node, affine);
  const auto axis = resultAxisOf(node, affine);
  if (node.is(Op::Concat) && axis && axisOf(node) == axis) return throughJoinedAxis(node, affine);
  const auto demand = axis ? demandOn(node, *axis) : std::nullopt;
  if (!demand || demand->size() != data.size()) return {};
  for (const OperandAxis& source : *demand) {
    const Value* operand = node.input(source.operand);
    const Affine map = affine.along(*operand->rank() - 1 - source.axis);
    if (source.operand >= data.size() || !fits(operand, map)) return {};
    pushdown.operands.push_back({source.operand, map});
  }
  return {std::move(pushdown)};
}

/// The operators that pass on a factor, but no offset.
Pushdowns throughHomogeneous(Node& node, const Affine& affine) {
  Pushdowns toInput{{&node, {{0, affine}}}};
  switch (node.op()) {
    case Op::Mul:
      return throughEither(node, affine);
    case Op::MatMul:
      return throughMatMul(node, affine);
    case Op::Div:
      return throughDiv(node, affine);
    case Op::Neg:
      return toInput;
    case Op::Relu:
    case Op::LeakyRelu:
      return std::ranges::min(affine.scale) > 0 ? toInput : Pushdowns{};
    default:
      return {};
  }
}

}  // namespace

bool hasWeightsAndBias(const Node& node) {
  switch (node.op()) {
    case Op::Conv:
    case Op::ConvTranspose:
    case Op::Gemm:
    case Op::InstanceNormalization:
    case Op::LayerNormalization:
    case Op::RMSNormalization:
      return true;
    default:
      return isInferenceBatchNorm(node);
  }
}

std::vector<Pushdown> pushdownsThrough(Node& node, const Affine& affine) {
  if (node.outputCount() != 1 || node.inputCount() > kMostOperands || isInQuantizedGroup(node))
    return {};
  if (node.is(Op::Gemm)) return throughGemm(node, affine);
  if (hasWeightsAndBias(node)) return throughLayer(node, affine);
  if (node.is(Op::Add) || node.is(Op::Sub)) return throughSum(node, affine);
  if (node.is(Op::Concat) || (onlyCopies(node.op()) && !node.is(Op::Split))) {
    return throughCopy(node, affine);
  }
  return affine.shift.empty() ? throughHomogeneous(node, affine) : Pushdowns{};
}

std::vector<Pushdown> pushdownsThroughSplit(Node& split, std::span<const Affine* const> affines) {
  if (std::ranges::any_of(affines,
                          [](const Affine* a) { return a != nullptr && !a->isFactor(); })) {
    return {};
  }
  if (std::ranges::all_of(affines, [&](const Affine* a) {
        return a != nullptr && affines[0] != nullptr && a->scale == affines[0]->scale;
      })) {
    return {{&split, {{0, *affines[0]}}}};
  }
  const auto axis = axisOf(split);
  if (!axis) return {};
  Affine whole{.axesAfter = *split.input(0)->rank() - 1 - *axis};
  for (size_t i = 0; i < affines.size(); ++i) {
    const int64_t size = channelsOf(split.output(i), whole.axesAfter).constant().value_or(0);
    if (size <= 0 || size > kMostChannels) return {};
    whole.scale.insert(whole.scale.end(), size, affines[i] != nullptr ? affines[i]->scale[0] : 1);
  }
  return {{&split, {{0, std::move(whole)}}}};
}

}  // namespace onnxopt::fuse
