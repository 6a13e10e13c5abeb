#include "passes/fuse/affine.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/ops/operands.h"
#include "ir/tensor/chunks.h"
#include "ir/tensor/rounding.h"
#include "passes/framework/match.h"

namespace onnxopt::fuse {
namespace {

/// Numbers beyond this stand in for infinity, or overflow on purpose.
constexpr double kLargestOrdinary = 0x1p24;
/// An offset of fewer steps than this, at the precision of what it is added to, counts as lost.
constexpr double kFewestOffsetSteps = 16;

struct FloatRange {
  double smallest;
  double smallestNormal;
  double largest;
  /// The distance from 1 to the next number.
  double epsilon;
};

FloatRange rangeOf(DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return {0x1p-24, 0x1p-14, 65504, 0x1p-10};
    case DType::BFloat16:
      return {0x1p-133, 0x1p-126, kLargestOrdinary, 0x1p-7};
    case DType::Float:
      return {0x1p-149, 0x1p-126, kLargestOrdinary, 0x1p-23};
    default:
      return {0x1p-1074, 0x1p-1022, kLargestOrdinary, 0x1p-52};
  }
}

bool isOrdinary(const Affine& affine, DType dtype) {
  const auto ordinary = [](double number) { return std::abs(number) <= kLargestOrdinary; };
  // An offset that leaves no fraction finer than a half may be there to round: (x + 2^23) - 2^23.
  const auto ordinaryShift = [&](double shift) {
    return ordinary(shift) && std::abs(shift) * rangeOf(dtype).epsilon < 0.5;
  };
  return std::ranges::all_of(affine.scale, ordinary) &&
         std::ranges::all_of(affine.shift, ordinaryShift);
}

/// The magnitude beside which `affine` would lose its offset, if all channels have the same one.
/// That may be an epsilon, as in Log(1 - cosine + 1e-9), which counts just where the rest cancels.
double magnitudeThatSwallows(const Affine& affine, const FloatRange& range) {
  const std::vector<double>& shift = affine.shift;
  if (shift.empty() || shift[0] == 0 || std::ranges::count(shift, shift[0]) != std::ssize(shift)) {
    return std::numeric_limits<double>::infinity();
  }
  return std::abs(shift[0]) / (kFewestOffsetSteps * range.epsilon);
}

std::optional<std::vector<double>> numbersOf(const Value* value) {
  if (value == nullptr || value->constant() == nullptr) return std::nullopt;
  return value->constant()->toDoubles();
}

/// The axis along which `constant` varies, if it broadcasts into `x` and there is at most one.
std::optional<size_t> channelAxisOf(const Tensor& constant, const Value* x) {
  if (constant.elementCount() == 0 || constant.rank() > x->rank().value_or(0)) return std::nullopt;
  if (constant.elementCount() == 1) return 0;
  const Ints& dims = constant.dims();
  const auto axis = std::ranges::find(dims, constant.elementCount());
  if (axis == dims.end() || dimensionOf(x, axis - dims.end()) != Dim(*axis)) return std::nullopt;
  return dims.end() - axis - 1;
}

std::optional<AffineOperation> arithmeticOf(const Node& node) {
  const size_t side = node.input(1)->constant() != nullptr ? 1 : 0;
  const TensorPtr& constant = node.input(side)->constant();
  Value* x = node.input(1 - side);
  if (constant == nullptr || (node.is(Op::Div) && side == 0)) return std::nullopt;
  const auto axesAfter = channelAxisOf(*constant, x);
  auto numbers = axesAfter ? constant->toDoubles() : std::nullopt;
  if (!numbers) return std::nullopt;

  Affine affine{.axesAfter = *axesAfter};
  if (node.is(Op::Sub) && side == 0) affine.scale.assign(numbers->size(), -1);
  for (double& number : *numbers) {
    if (node.is(Op::Div)) number = 1 / number;
    if (node.is(Op::Sub) && side == 1) number = -number;
  }
  (node.is(Op::Mul) || node.is(Op::Div) ? affine.scale : affine.shift) = std::move(*numbers);
  return AffineOperation{x, std::move(affine)};
}

std::optional<AffineOperation> batchNormOf(const Node& node) {
  Value* x = node.input(0);
  if (!isInferenceBatchNorm(node) || x->rank().value_or(0) < 2) return std::nullopt;
  auto scale = numbersOf(node.input(1));
  auto shift = numbersOf(node.input(2));
  const auto mean = numbersOf(node.input(3));
  const auto variance = numbersOf(node.input(4));
  if (!scale || !shift || !mean || !variance || scale->empty()) return std::nullopt;
  const size_t channels = scale->size();
  if (shift->size() != channels || mean->size() != channels || variance->size() != channels ||
      dimensionOf(x, 1) != Dim(std::ssize(*scale))) {
    return std::nullopt;
  }
  const double epsilon = node.floatAttribute("epsilon", 1e-5F);
  for (size_t i = 0; i < channels; ++i) {
    (*scale)[i] /= std::sqrt((*variance)[i] + epsilon);
    (*shift)[i] -= (*mean)[i] * (*scale)[i];
  }
  return AffineOperation{x, {std::move(*scale), std::move(*shift), *x->rank() - 2}};
}

/// Applies an Affine to a tensor's elements in their order, and watches their range.
class ElementMap {
 public:
  ElementMap(const Affine& affine, DType dtype, int64_t run)
      : affine_(affine),
        range_(rangeOf(dtype)),
        largestResult_(std::min(range_.largest, magnitudeThatSwallows(affine, range_))),
        run_(run),
        mayFade_(bitWidth(dtype) > 16 && !affine.isUniform()),
        peaks_(affine.channels()) {}

  void apply(double& element) {
    const double scale = affine_.scale.empty() ? 1 : affine_.scale[channel_];
    // Adding even 0 would lose the sign of a zero, which a divisor passes on to infinity.
    double result = element * scale;
    if (!affine_.shift.empty()) result += affine_.shift[channel_];
    if (std::isfinite(element)) {
      inRange_ &= std::abs(element) <= range_.largest && std::abs(result) <= largestResult_;
      if (affine_.shift.empty() && element != 0 && scale != 0) {
        // Rounds away from zero, as an infinite input times a weight of zero would be NaN.
        result = std::copysign(std::max(std::abs(result), range_.smallest), result);
        if (std::abs(scale) < 1 && !mayFade_)
          peaks_[channel_] = std::max(peaks_[channel_], std::abs(result));
      }
    }
    element = result;
    if (++position_ < run_) return;
    position_ = 0;
    if (++channel_ == peaks_.size()) channel_ = 0;
  }

  bool stayedInRange() const {
    return inRange_ && std::ranges::none_of(peaks_, [&](double peak) {
             return peak > 0 && peak < range_.smallestNormal;
           });
  }

 private:
  const Affine& affine_;
  FloatRange range_;
  double largestResult_;
  /// How many elements in a row share a channel.
  int64_t run_;
  /// Weight decay leaves single channels all but zero, and at 32 bits they count for nothing.
  bool mayFade_;
  /// The largest magnitude in each channel that shrinks.
  std::vector<double> peaks_;
  int64_t position_ = 0;
  size_t channel_ = 0;
  bool inRange_ = true;
};

/// Whether `affine` only scales, and takes no element of a Float tensor near a limit of the range.
/// That is true of nearly all weights, and leaves an ElementMap nothing to watch.
bool scalesSafely(const Tensor& tensor, const Affine& affine) {
  if (tensor.dtype() != DType::Float || !affine.shift.empty() || affine.scale.empty()) return false;
  const FloatRange range = rangeOf(DType::Float);
  const Magnitudes found = magnitudesOf(tensor, 1);
  const auto isSafe = [&](double scale) {
    return found.smallest * std::abs(scale) >= range.smallestNormal &&
           found.largest * std::max(std::abs(scale), 1.0) <= range.largest;
  };
  return found.allFinite && std::ranges::all_of(affine.scale, isSafe);
}

/// The factors take turns, each for `run` elements.
TensorPtr scaledFloats(const Tensor& tensor, std::span<const double> factors, int64_t run) {
  const auto fill = [&](Chunk chunk, char* out) {
    const std::span elements(reinterpret_cast<float*>(out), chunk.count);
    readFloats(tensor, chunk.first, elements);
    size_t channel = chunk.first / run % factors.size();
    int64_t left = run - (chunk.first % run);
    for (float& element : elements) {
      element = static_cast<float>(element * factors[channel]);
      if (--left > 0) continue;
      left = run;
      if (++channel == factors.size()) channel = 0;
    }
  };
  return ChunkWriter().generate(DType::Float, tensor.dims(), kElementsPerChunk, fill);
}

}  // namespace

bool Affine::isExact() const { return shift.empty() && std::ranges::all_of(scale, isPowerOfTwo); }

bool Affine::erasesChannel() const { return std::ranges::count(scale, 0.0) > 0; }

std::optional<AffineOperation> affineOperationOf(const Node& node) {
  if (node.output() == nullptr || !isFloat(node.output()->dtype())) return std::nullopt;
  std::optional<AffineOperation> operation;
  if (node.is(Op::Neg)) {
    operation = {node.input(0), {.scale = {-1}}};
  } else if (node.is(Op::BatchNormalization)) {
    operation = batchNormOf(node);
  } else if (node.is(Op::Add) || node.is(Op::Sub) || node.is(Op::Mul) || node.is(Op::Div)) {
    operation = arithmeticOf(node);
  }
  if (!operation || !isOrdinary(operation->affine, node.output()->dtype())) return std::nullopt;
  // Trained networks have channels that their BatchNormalization switches off.
  if (operation->affine.erasesChannel() && !node.is(Op::BatchNormalization)) return std::nullopt;
  return operation;
}

bool mayRewriteFor(const Node& step, const Tensor& constant) {
  constexpr uint64_t kMostCheapBytes = 1 << 16;
  constexpr int kLongestRun = 16;
  constexpr int kHorizon = 1024;
  if (constant.byteSize() <= kMostCheapBytes) return true;

  int length = 0;
  for (const Node* node = &step; node != nullptr && length <= kLongestRun; ++length) {
    const auto operation = affineOperationOf(*node);
    if (!operation) break;
    node = soleProducer(operation->x);
  }
  // Whatever lies between the steps to come may yet be simplified away, unless it is a product.
  const Node* node = soleReader(step.output());
  for (int i = 0; i < kHorizon && node != nullptr && length <= kLongestRun; ++i) {
    if (node->is(Op::Conv) || node->is(Op::Gemm) || node->is(Op::MatMul)) break;
    if (affineOperationOf(*node)) ++length;
    node = soleReader(node->output());
  }
  return length <= kLongestRun;
}

bool isInferenceBatchNorm(const Node& node) {
  // Before opset 14, having further outputs is what selects training.
  return node.is(Op::BatchNormalization) && node.outputCount() == 1 &&
         node.intAttribute("training_mode", 0) == 0 && node.intAttribute("spatial", 1) == 1;
}

TensorPtr mapped(const Tensor& tensor, const Affine& affine) {
  const DType dtype = tensor.dtype();
  if (!isFloat(dtype) || tensor.isMissing()) return nullptr;
  if (tensor.elementCount() == 1 && !affine.isUniform()) {
    const std::vector<double> copies(affine.channels(), tensor.toDoubles()->front());
    const TensorPtr grown = channelTensor(dtype, copies, affine.axesAfter);
    Ints dims = grown->dims();
    if (tensor.rank() > dims.size()) dims.insert(dims.begin(), tensor.rank() - dims.size(), 1);
    return mapped(*grown->reshaped(std::move(dims)), affine);
  }

  const auto inner = std::span(tensor.dims()).last(std::min(affine.axesAfter, tensor.rank()));
  const int64_t run = elementCountOf(inner).value_or(1);
  if (scalesSafely(tensor, affine)) return scaledFloats(tensor, affine.scale, run);
  ElementMap map(affine, dtype, run);
  TensorPtr result = ChunkWriter().map(tensor, [&](const Tensor& chunk) {
    std::vector<double> elements = *chunk.toDoubles();
    for (double& element : elements) map.apply(element);
    return Tensor::fromDoubles(dtype, chunk.dims(), elements);
  });
  return map.stayedInRange() ? result : nullptr;
}

TensorPtr channelTensor(DType dtype, std::span<const double> numbers, size_t axesAfter) {
  Ints dims(axesAfter + 1, 1);
  dims[0] = std::ssize(numbers);
  return Tensor::fromDoubles(dtype, std::move(dims), numbers);
}

bool isPerChannel(const Value* operand, size_t axesAfter) {
  if (operand == nullptr || operand->constant() == nullptr) return false;
  const int64_t count = operand->constant()->elementCount();
  return count == 1 || dimensionOf(operand, -1 - static_cast<int64_t>(axesAfter)) == Dim(count);
}

}  // namespace onnxopt::fuse
