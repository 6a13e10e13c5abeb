#include "passes/precision/calibrated/filters.h"

#include <algorithm>

#include "ir/tensor/chunks.h"

namespace onnxopt::precision::calibrated {
namespace {

constexpr double kLargestElement = 127;
constexpr double kLargestPair = 128;
constexpr double kLeastScale = 1e-20;
/// Leaves the rest of an int32 to the sum of products.
constexpr double kLargestBias = 0x1p29;

/// Rounds one filter at a time, whose weights lie input by input.
class FilterRounder {
 public:
  FilterRounder(int64_t inputs, int64_t taps, bool addsPairs) : addsPairs_(addsPairs) {
    for (int64_t i = 0; i < inputs * taps; ++i)
      order_.push_back((i % inputs * taps) + (i / inputs));
    // An odd weight at the end has no neighbour.
    order_.resize(order_.size() / 2 * 2);
  }

  /// Sets `rounded`, and returns the scale with the least squared error from `least` on. One below
  /// the peak's gives all weights finer steps, and clips a few.
  double round(std::span<const double> filter, double least, std::span<double> rounded) const {
    const double whole = peakOf(filter) / kLargestElement;
    double best = 0;
    double leastError = HUGE_VAL;
    for (const double share : {1.0, 0.9, 0.8, 0.7}) {
      const double scale = static_cast<float>(std::max(share * whole, least));
      const double error = roundWith(filter, scale, rounded);
      if (error >= leastError) break;
      best = scale;
      leastError = error;
    }
    roundWith(filter, best, rounded);
    return best;
  }

 private:
  double peakOf(std::span<const double> filter) const {
    const auto [least, most] = std::ranges::minmax(filter);
    double peak = std::max(-least, most);
    for (size_t i = 0; addsPairs_ && i < order_.size(); i += 2)
      peak = std::max(peak, std::abs(filter[order_[i]] + filter[order_[i + 1]]));
    return peak;
  }

  /// Returns the squared error.
  double roundWith(std::span<const double> filter, double scale, std::span<double> rounded) const {
    for (size_t i = 0; i < filter.size(); ++i)
      rounded[i] = std::clamp(std::rint(filter[i] / scale), -kLargestElement, kLargestElement);
    for (size_t i = 0; addsPairs_ && i < order_.size(); i += 2) {
      double& first = rounded[order_[i]];
      double& second = rounded[order_[i + 1]];
      const double excess =
          first + second - std::clamp(first + second, -kLargestPair, kLargestPair);
      if (excess == 0) continue;
      first -= std::trunc(excess / 2);
      second -= excess - std::trunc(excess / 2);
    }
    double squares = 0;
    for (size_t i = 0; i < filter.size(); ++i) {
      const double error = filter[i] - (rounded[i] * scale);
      squares += error * error;
    }
    return squares;
  }

  bool addsPairs_;
  /// The kernels go through the inputs of one tap before those of the next.
  Ints order_;
};

}  // namespace

Filters roundFilters(const Step& step, const Grid& input, const Grid& output,
                     std::span<const double> means) {
  const bool isDepthwise = step.isDepthwise() || step.kind == Step::Kind::Affine;
  Ints dims = step.weight->dims();
  const int64_t filters = std::exchange(dims[0], output.width);
  const int64_t inputs = dims[1];
  if (step.groups == 1 && !isDepthwise) dims[1] = input.width;
  const int64_t taps = step.weight->elementCount() / filters / inputs;
  const int64_t length = dims[1] * taps;
  const std::vector<double> givenBiases =
      step.bias != nullptr ? *step.bias->toDoubles() : std::vector<double>(filters);

  std::string elements(output.width * length, '\0');
  std::vector<double> scales(output.width, 1);
  std::vector<double> biasScales(output.width, input.scale);
  Ints biases(output.width);
  std::vector<float> given(inputs * taps);
  std::vector<double> filter(length);
  std::vector<double> rounded(length);
  const FilterRounder rounder(dims[1], taps, !isDepthwise);
  for (int64_t f = 0; f < filters; ++f) {
    const int64_t firstChannel = f / (filters / step.groups) * inputs;
    readFloats(*step.weight, f * inputs * taps, given);
    for (int64_t i = 0; i < inputs * taps; ++i)
      filter[i] = given[i] * input.factors[firstChannel + (i / taps)] / output.factors[f];
    double bias = givenBiases[f] / output.factors[f];
    const double least = std::max(std::abs(bias) / input.scale / kLargestBias, kLeastScale);
    const double scale = rounder.round(filter, least, rounded);
    for (int64_t i = 0; i < inputs * taps; ++i) {
      const int64_t channel = firstChannel + (i / taps);
      elements[(f * length) + i] = static_cast<char>(static_cast<int8_t>(rounded[i]));
      bias += (filter[i] - (rounded[i] * scale)) * means[channel] / input.factors[channel];
    }
    scales[f] = scale;
    biasScales[f] = scale * input.scale;
    biases[f] = std::llround(bias / biasScales[f]);
  }
  const Ints perFilter{output.width};
  return {Tensor::fromBytes(DType::Int8, dims, std::move(elements)),
          Tensor::fromDoubles(DType::Float, perFilter, scales),
          Tensor::fromInts(DType::Int32, perFilter, biases),
          Tensor::fromDoubles(DType::Float, perFilter, biasScales),
          isDepthwise ? output.width : step.groups};
}

}  // namespace onnxopt::precision::calibrated
