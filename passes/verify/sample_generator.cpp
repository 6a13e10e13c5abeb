#include "passes/verify/sample_generator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <set>
#include <utility>

#include "ir/support/error.h"
#include "passes/verify/size_needs.h"

namespace onnxopt::verification {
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

/// A size of at least `least` in the manner of a row of kSizes: just enough for the first row, and
/// for the others a round number, which halves evenly.
int64_t raisedSize(int64_t least, size_t row, size_t column) {
  const auto size =
      row == 0 ? least : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
  return column == 0 ? size : size + (size / 2);
}

/// The first size from 2 on for which `holds`, if it holds for all larger ones. At most `ample`.
int64_t smallestWhere(int64_t ample, const auto& holds) {
  int64_t enough = 2;
  while (enough < ample && !holds(enough)) enough *= 2;
  for (int64_t tooSmall = enough / 2; tooSmall + 1 < enough;) {
    const int64_t middle = std::midpoint(tooSmall, enough);
    (holds(middle) ? enough : tooSmall) = middle;
  }
  return enough;
}

bool isCache(std::string_view name) { return mentions(name, "past") || mentions(name, "cache"); }

int64_t sizeOf(const std::variant<int64_t, std::string>& axis, const DimensionSizes& sizes) {
  const auto* name = std::get_if<std::string>(&axis);
  return name != nullptr ? sizes.at(*name) : std::get<int64_t>(axis);
}

Ints sizesOf(const auto& axes, const DimensionSizes& sizes) {
  Ints dims;
  for (const auto& axis : axes) dims.push_back(sizeOf(axis, sizes));
  return dims;
}

/// Near enough to the default to stay valid, and far enough to show if it was taken for a constant.
TensorPtr nudged(const Tensor& tensor) {
  std::vector<double> numbers = *tensor.toDoubles();
  for (double& number : numbers) number = number != 0 ? number * 1.125 : 0.125;
  return Tensor::fromDoubles(tensor.dtype(), tensor.dims(), numbers);
}

}  // namespace

SampleGenerator::SampleGenerator(const Model& model, uint64_t seed) : seed_(seed) {
  for (const Value* input : model.graph().inputs()) {
    if (const TensorPtr& tensor = input->defaultValue()) {
      if (isFloat(tensor->dtype()) && !tensor->isMissing() &&
          tensor->elementCount() <= kLargestOverride) {
        defaults_.push_back(input);
      }
    } else if (input->sparse() == nullptr) {
      for (InputPart& part : partsOf(*input)) addInput(*input, std::move(part));
    }
  }
  if (!dimensions_.empty()) raiseLeastSizes(model);
}

void SampleGenerator::addInput(const Value& value, InputPart part) {
  const Dims shape = part.shape.value_or(Dims(2));
  Input& input = inputs_.emplace_back(Input{std::move(part), roleOf(value), {}});
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (const auto size = shape[axis].constant(); size && *size >= 0) {
      input.axes.emplace_back(*size);
      continue;
    }
    std::string name(shape[axis].name());
    if (name.empty()) name = fmt::format("{}[{}]", value.name, axis);
    input.axes.emplace_back(name);
    // The first axis is the batch, unless its name says otherwise.
    const bool isBatch = (axis == 0 && !mentions(name, "seq")) || mentions(name, "batch");
    Dimension& dimension =
        dimensions_.emplace(name, Dimension{isBatch, dimensions_.size()}).first->second;
    dimension.countsTokens |= input.role.rows.has_value() || isCache(value.name);
    for (const auto& [requiredAxis, size] : input.role.requiredSizes) {
      if (requiredAxis == axis || requiredAxis == axis - std::ssize(shape)) {
        dimension.required = size;
      }
    }
  }
}

void SampleGenerator::raiseLeastSizes(const Model& model) {
  constexpr int64_t kAmple = 1 << 15;
  constexpr size_t kMostTriedAlone = 8;
  // Attention is quadratic, and a sliding window may be thousands of tokens long.
  constexpr int64_t kMostTokens = 256;
  const auto shapesAt = [&](int64_t size, const std::set<std::string>& keptSmall) {
    DimensionSizes sizes;
    for (const auto& [name, dimension] : dimensions_) {
      const int64_t capped = dimension.countsTokens ? std::min(size, kMostTokens) : size;
      sizes[name] = dimension.required.value_or(keptSmall.contains(name) ? 2 : capped);
    }
    extendMasksOverCache(sizes);
    InputShapes shapes;
    for (const Input& input : inputs_) shapes[input.part.name] = sizesOf(input.axes, sizes);
    return shapes;
  };
  const SizeNeeds needs(model, shapesAt(kAmple, {}));
  const int64_t least =
      smallestWhere(kAmple, [&](int64_t size) { return needs.areMetBy(shapesAt(size, {})); });

  // That size does for all dimensions together. The batch and most others can do with less.
  std::set<std::string> small;
  const auto tryKeepingSmall = [&](std::set<std::string> more) {
    more.insert(small.begin(), small.end());
    if (least == 2 || needs.areMetBy(shapesAt(least, more))) small = std::move(more);
  };
  std::set<std::string> batches;
  for (const auto& [name, dimension] : dimensions_) {
    if (dimension.isBatch) batches.insert(name);
  }
  tryKeepingSmall(batches);
  for (auto& [name, dimension] : dimensions_) {
    if (!small.contains(name) && dimension.position < kMostTriedAlone) tryKeepingSmall({name});
    if (dimension.required || (dimension.isBatch && small.contains(name))) continue;
    dimension.least = small.contains(name) ? 2 : least;
    if (dimension.countsTokens) dimension.least = std::min(dimension.least, kMostTokens);
  }
}

SampleGenerator::Recipe SampleGenerator::chooseSizes(size_t row, size_t column, int64_t batch,
                                                     bool raised) const {
  constexpr int64_t kDistinctSizes = 8;
  std::vector<const std::pair<const std::string, Dimension>*> inOrder(dimensions_.size());
  for (const auto& entry : dimensions_) inOrder[entry.second.position] = &entry;
  DimensionSizes sizes;
  std::optional<int64_t> shortest;
  int64_t others = 0;
  for (const auto* entry : inOrder) {
    const auto& [name, dimension] = *entry;
    const bool isBatch = dimension.isBatch && batch != 0;
    int64_t size = isBatch ? batch : kSizes[row][column];
    if (raised && dimension.least > (isBatch ? 0 : kSizes[row][0])) {
      size = std::max(size, raisedSize(dimension.least, row, column));
    }
    if (!isBatch) {
      shortest = std::min(shortest.value_or(size), size);
      if (row == 0) size += others++ % kDistinctSizes;
      if (row != 0 && mentions(name, "channel")) size = 3;
    }
    sizes[name] = dimension.required.value_or(size);
  }
  extendMasksOverCache(sizes);
  return {std::move(sizes), shortest.value_or(kSizes[row][column]), Daring::Free};
}

// A decoder's mask covers its cache and its new tokens, which no declaration can express.
void SampleGenerator::extendMasksOverCache(DimensionSizes& sizes) const {
  const auto cache = std::ranges::find_if(inputs_, [](const Input& input) {
    return input.axes.size() >= 3 && input.role.kind == InputRole::Kind::Plain &&
           isCache(input.part.name);
  });
  const auto tokens = std::ranges::find_if(inputs_, [](const Input& input) {
    return input.axes.size() >= 2 && input.role.kind == InputRole::Kind::Plain &&
           (isInteger(input.part.dtype) || mentions(input.part.name, "embed"));
  });
  if (cache == inputs_.end() || tokens == inputs_.end()) return;
  const Axis& past = cache->axes[cache->axes.size() - 2];
  for (const Input& input : inputs_) {
    if (input.role.kind != InputRole::Kind::Mask || input.axes.empty() ||
        mentions(input.part.name, "encoder")) {
      continue;
    }
    const Axis& total = input.axes.back();
    if (total == past || total == tokens->axes[1] || total.index() == 0) continue;
    sizes[std::get<std::string>(total)] =
        std::min(sizeOf(past, sizes), kMostSampleElements) +
        std::min(sizeOf(tokens->axes[1], sizes), kMostSampleElements);
  }
}

DimensionSizes SampleGenerator::shortfallsOf(const DimensionSizes& sizes) const {
  DimensionSizes shortfalls;
  for (const auto& [name, dimension] : dimensions_) {
    if (sizes.at(name) < dimension.least) shortfalls[name] = dimension.least;
  }
  return shortfalls;
}

bool SampleGenerator::fits(const DimensionSizes& sizes) const {
  uint64_t bytes = 0;
  for (const Input& input : inputs_) {
    const Ints dims = sizesOf(input.axes, sizes);
    const int64_t count = elementCountOf(dims).value_or(INT64_MAX);
    if (count > kMostSampleElements) return false;
    bytes += byteSizeOf(input.part.dtype, dims).value_or(count * sizeof(std::string));
  }
  return bytes <= kMostBytes;
}

std::vector<SampleGenerator::Recipe> SampleGenerator::recipes(size_t index) const {
  const bool hasLengths = std::ranges::any_of(
      inputs_, [](const Input& input) { return input.role.kind == InputRole::Kind::Lengths; });
  std::vector<Recipe> strong;
  std::vector<Recipe> weak;
  std::set<std::pair<DimensionSizes, int64_t>> seen;
  const auto add = [&](Recipe recipe) {
    if (!seen.emplace(recipe.sizes, hasLengths ? recipe.shortestAxis : 0).second) return;
    if (!fits(recipe.sizes)) return;
    std::vector<Recipe>& list = shortfallsOf(recipe.sizes).empty() ? strong : weak;
    for (const Daring daring : {Daring::Free, Daring::Modest, Daring::Positive}) {
      recipe.daring = daring;
      list.push_back(recipe);
    }
  };
  // The sizes of another sample are the last resort.
  for (size_t shift = 0; shift < kSamples; ++shift) {
    const size_t column = (index + shift) % kSamples;
    for (size_t row = 0; row < kSizes.size(); ++row) {
      for (const SizePerSample& batches : kBatches) {
        if (row < 2) add(chooseSizes(row, column, batches[column], /*raised=*/true));
        add(chooseSizes(row, column, batches[column], /*raised=*/false));
      }
    }
  }
  strong.insert(strong.end(), weak.begin(), weak.end());
  return strong;
}

Sample SampleGenerator::generate(size_t index, const Recipe& recipe) const {
  Sample sample{{}, {}, recipe.sizes, shortfallsOf(recipe.sizes)};
  SampleFiller filler((seed_ * kSamples) + index, index == 0, recipe.daring, recipe.shortestAxis);
  std::vector<std::string> parts;
  for (const auto& [part, role, axes] : inputs_) {
    const Ints dims = sizesOf(axes, sample.sizes);
    std::string values = "distinct";
    TensorPtr& tensor = sample.feed[part.name];
    tensor = part.contents != nullptr ? part.contents : filler.fill(part.dtype, role, dims, values);
    if (tensor == nullptr) {
      throw Error(fmt::format("cannot generate values of type {} for input {}", nameOf(part.dtype),
                              quote(part.name)));
    }
    if (parts.size() == kMostInputsDescribed) continue;
    parts.push_back(fmt::format("{} {}[{}] {}", printable(part.name), nameOf(part.dtype),
                                fmt::join(dims, ","), values));
  }
  if (parts.size() < inputs_.size()) {
    parts.push_back(fmt::format("{} more", inputs_.size() - parts.size()));
  }
  if (index == 1 && recipe.daring == Daring::Free && !defaults_.empty()) {
    for (const Value* input : defaults_) sample.feed[input->name] = nudged(*input->defaultValue());
    parts.push_back(fmt::format("{} of the defaults overridden", defaults_.size()));
  }
  sample.description =
      parts.empty() ? "no inputs" : fmt::format("generated {}", fmt::join(parts, "; "));
  return sample;
}

}  // namespace onnxopt::verification
