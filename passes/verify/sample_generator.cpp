#include "passes/verify/sample_generator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

constexpr int64_t kMostSampleElements = 1 << 25;
constexpr int64_t kLargestOverride = 1 << 12;
constexpr size_t kMostInputsDescribed = 8;

using SizePerSample = std::array<int64_t, SampleGenerator::kSamples>;

/// For the dimensions other than the batch. The first is only a start, from which they all differ.
/// The later ones are what models of images and sound insist on.
constexpr auto kSizes = std::to_array<SizePerSample>({{5, 8},
                                                      {4, 6},
                                                      {32, 64},
                                                      {224, 256},
                                                      {2, 3},
                                                      {1, 1},
                                                      {384, 512},
                                                      {640, 3000},
                                                      {16000, 24000}});
/// 0 is for a first axis that turns out to be like any other.
constexpr auto kBatches = std::to_array<SizePerSample>({{2, 3}, {1, 1}, {0, 0}});

/// How freely values are chosen where nothing says what is valid.
enum class Daring : uint8_t { Free, Modest, Positive };
constexpr size_t kDarings = 3;

struct Attempt {
  Attempt(size_t index, size_t number) {
    const auto take = [&](size_t choices) {
      return std::exchange(number, number / choices) % choices;
    };
    daring = static_cast<Daring>(take(kDarings));
    const SizePerSample& batches = kBatches[take(kBatches.size())];
    const size_t row = take(kSizes.size());
    // The sizes of another sample are the last resort.
    const size_t column = (index + number) % SampleGenerator::kSamples;
    size = kSizes[row][column];
    batch = batches[column];
    distinct = row == 0;
  }

  Daring daring;
  int64_t batch;
  int64_t size;
  bool distinct;
};

/// Fills tensors. It uses no standard distribution, as those differ between libraries.
class Filler {
 public:
  Filler(uint64_t seed, size_t index, Daring daring, int64_t shortestAxis)
      : random_((seed * SampleGenerator::kSamples) + index),
        flag_(index == 0),
        daring_(daring),
        shortestAxis_(shortestAxis) {}

  /// Sets `description` to what the values are.
  TensorPtr fill(const Value& input, const InputRole& role, const Ints& dims,
                 std::string& description) {
    const DType dtype = input.dtype();
    std::vector<double> numbers(*elementCountOf(dims));
    description = choose(dtype, role, dims.empty() ? 1 : dims.back(), numbers);
    if (isFloat(dtype)) return Tensor::fromDoubles(dtype, dims, numbers);
    const Ints whole(numbers.begin(), numbers.end());
    if (isInteger(dtype) || dtype == DType::Bool) return Tensor::fromInts(dtype, dims, whole);
    if (dtype != DType::String) {
      throw Error(fmt::format("cannot generate values of type {} for input {}", nameOf(dtype),
                              quote(input.name)));
    }
    std::vector<std::string> words;
    for (const int64_t number : whole)
      words.emplace_back(1, static_cast<char>('a' + (number % 26)));
    description = "letters";
    return Tensor::fromStrings(dims, std::move(words));
  }

 private:
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % static_cast<uint64_t>(most - least + 1));
  }

  std::string choose(DType dtype, const InputRole& role, int64_t row, std::span<double> numbers) {
    if (role.kind == InputRole::Kind::Mask && !role.rows) return fillMask(row, numbers);
    if (role.kind == InputRole::Kind::Positions) {
      const int64_t period = std::max<int64_t>(std::min(row, role.rows.value_or(row)), 1);
      for (int64_t i = 0; i < std::ssize(numbers); ++i)
        numbers[i] = static_cast<double>(i % period);
      return "counting from 0";
    }
    if (role.kind == InputRole::Kind::Lengths && daring_ == Daring::Free) {
      return fillIntegers(shortestAxis_, shortestAxis_, numbers);
    }
    if (dtype == DType::Bool && numbers.size() == 1) {
      const bool flag =
          daring_ == Daring::Free ? std::exchange(flag_, !flag_) : daring_ == Daring::Positive;
      numbers[0] = flag ? 1 : 0;
      return flag ? "true" : "false";
    }
    if (isFloat(dtype) && !role.rows) return fillReals(numbers);
    if (daring_ == Daring::Positive) return fillIntegers(1, 1, numbers);
    if (daring_ == Daring::Modest || dtype == DType::Bool) {
      return fillIntegers(0, std::clamp<int64_t>(role.rows.value_or(2) - 1, 0, 1), numbers);
    }
    const int bits = std::clamp(bitWidth(dtype), 8, 32) - (isSignedInteger(dtype) ? 1 : 0);
    const int64_t count = role.rows.value_or(bitWidth(dtype) == 8 ? 256 : 4);
    return fillIntegers(0, std::clamp<int64_t>(count, 1, int64_t{1} << bits) - 1, numbers);
  }

  /// The first row is full, and the second is sure to be padded.
  std::string fillMask(int64_t row, std::span<double> numbers) {
    for (int64_t start = 0; start < std::ssize(numbers); start += row) {
      const int64_t kept = start == 0 ? row : between(1, std::max<int64_t>(row - 1, 1));
      std::ranges::fill(numbers.subspan(start, kept), 1);
    }
    return "ones, then zeros";
  }

  std::string fillIntegers(int64_t least, int64_t most, std::span<double> numbers) {
    for (double& number : numbers) number = static_cast<double>(between(least, most));
    return least == most ? fmt::format("all {}", least) : fmt::format("from {} to {}", least, most);
  }

  std::string fillReals(std::span<double> numbers) {
    const double least = daring_ == Daring::Positive ? 0.125 : -2;
    const double most = daring_ == Daring::Positive ? 1 : 2;
    for (double& number : numbers) {
      number = least + ((most - least) * 0x1p-53 * static_cast<double>(random_() >> 11U));
    }
    return fmt::format("from {} to {}", least, most);
  }

  std::mt19937_64 random_;
  bool flag_;
  Daring daring_;
  int64_t shortestAxis_;
};

/// Near enough to the default to stay valid, and far enough to show if it was taken for a constant.
TensorPtr nudged(const Tensor& tensor) {
  std::vector<double> numbers = *tensor.toDoubles();
  for (double& number : numbers) number = number != 0 ? number * 1.125 : 0.125;
  return Tensor::fromDoubles(tensor.dtype(), tensor.dims(), numbers);
}

}  // namespace

size_t SampleGenerator::attempts() { return kDarings * kBatches.size() * kSizes.size() * kSamples; }

SampleGenerator::SampleGenerator(const Model& model, uint64_t seed) : seed_(seed) {
  for (const Value* input : model.graph().inputs()) {
    if (const TensorPtr& tensor = input->defaultValue()) {
      if (isFloat(tensor->dtype()) && !tensor->isMissing() &&
          tensor->elementCount() <= kLargestOverride) {
        defaults_.push_back(input);
      }
    } else if (input->sparse() == nullptr && input->type.composite == nullptr) {
      addInput(*input);
    }
  }
}

void SampleGenerator::addInput(const Value& value) {
  Input& input = inputs_.emplace_back(Input{&value, roleOf(value), {}});
  const Dims shape = value.type.shape.value_or(Dims(2));
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (const auto size = shape[axis].constant(); size && *size >= 0) {
      input.axes.emplace_back(*size);
      continue;
    }
    std::string name(shape[axis].name());
    if (name.empty()) name = fmt::format("{}[{}]", value.name, axis);
    input.axes.emplace_back(name);
    const auto [entry, isNew] = dimensionIndices_.emplace(name, dimensions_.size());
    if (isNew) {
      // The first axis is the batch, unless its name says otherwise.
      const bool leads = axis == 0 && !mentions(name, "seq");
      dimensions_.push_back({name, leads || mentions(name, "batch")});
    }
    for (const auto& [requiredAxis, size] : input.role.requiredSizes) {
      if (requiredAxis == axis || requiredAxis == axis - std::ssize(shape)) {
        dimensions_[entry->second].required = size;
      }
    }
  }
}

std::map<std::string, int64_t> SampleGenerator::chooseSizes(size_t index, size_t number) const {
  constexpr int64_t kDistinctSizes = 8;
  const Attempt attempt(index, number);
  std::map<std::string, int64_t> sizes;
  int64_t others = 0;
  for (const Dimension& dimension : dimensions_) {
    int64_t size = attempt.batch;
    if (!dimension.isBatch || size == 0) {
      size = attempt.size + (attempt.distinct ? others++ % kDistinctSizes : 0);
      if (!attempt.distinct && mentions(dimension.name, "channel")) size = 3;
    }
    sizes[dimension.name] = dimension.required.value_or(size);
  }
  extendMasksOverCache(sizes);
  return sizes;
}

// A decoder's mask covers its cache and its new tokens, which no declaration can express.
void SampleGenerator::extendMasksOverCache(std::map<std::string, int64_t>& sizes) const {
  const auto sizeOf = [&](const auto& axis) {
    const auto* name = std::get_if<std::string>(&axis);
    return name != nullptr ? sizes.at(*name) : std::get<int64_t>(axis);
  };
  const auto cache = std::ranges::find_if(inputs_, [](const Input& input) {
    return input.axes.size() >= 3 && input.role.kind == InputRole::Kind::Plain &&
           (mentions(input.value->name, "past") || mentions(input.value->name, "cache"));
  });
  const auto tokens = std::ranges::find_if(inputs_, [](const Input& input) {
    return input.axes.size() >= 2 && input.role.kind == InputRole::Kind::Plain &&
           (isInteger(input.value->dtype()) || mentions(input.value->name, "embed"));
  });
  if (cache == inputs_.end() || tokens == inputs_.end()) return;
  const auto& past = cache->axes[cache->axes.size() - 2];
  for (const Input& input : inputs_) {
    if (input.role.kind != InputRole::Kind::Mask || mentions(input.value->name, "encoder"))
      continue;
    const auto& total = input.axes.back();
    if (total == past || total == tokens->axes[1] || total.index() == 0) continue;
    sizes[std::get<std::string>(total)] = std::min(sizeOf(past), kMostSampleElements) +
                                          std::min(sizeOf(tokens->axes[1]), kMostSampleElements);
  }
}

std::optional<Sample> SampleGenerator::generate(size_t index, size_t number) const {
  const Attempt attempt(index, number);
  Sample sample{.feed = {}, .description = {}, .sizes = chooseSizes(index, number)};
  Filler filler(seed_, index, attempt.daring, attempt.size);
  std::vector<std::string> parts;
  for (const Input& input : inputs_) {
    Ints dims;
    for (const auto& axis : input.axes) {
      const auto* name = std::get_if<std::string>(&axis);
      dims.push_back(name != nullptr ? sample.sizes.at(*name) : std::get<int64_t>(axis));
    }
    if (elementCountOf(dims).value_or(INT64_MAX) > kMostSampleElements) return std::nullopt;
    std::string values;
    sample.feed[input.value->name] = filler.fill(*input.value, input.role, dims, values);
    if (parts.size() == kMostInputsDescribed) continue;
    parts.push_back(fmt::format("{} {}[{}] {}", printable(input.value->name),
                                nameOf(input.value->dtype()), fmt::join(dims, ","), values));
  }
  if (parts.size() < inputs_.size()) {
    parts.push_back(fmt::format("{} more", inputs_.size() - parts.size()));
  }
  if (index == 1 && attempt.daring == Daring::Free && !defaults_.empty()) {
    for (const Value* input : defaults_) sample.feed[input->name] = nudged(*input->defaultValue());
    parts.push_back(fmt::format("{} of the defaults overridden", defaults_.size()));
  }
  sample.description =
      parts.empty() ? "no inputs" : fmt::format("generated {}", fmt::join(parts, "; "));
  return sample;
}

}  // namespace onnxopt
