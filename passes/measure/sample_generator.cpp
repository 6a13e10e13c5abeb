#include "passes/measure/sample_generator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "ir/support/error.h"

namespace onnxopt::measure {
namespace {

constexpr int64_t kMostSampleElements = 1 << 25;
constexpr int64_t kLargestOverride = 1 << 12;
constexpr size_t kMostInputsDescribed = 8;
/// The budget of one run: its largest computed value, and about a minute of one core.
constexpr double kMostValueBytes = 1U << 29U;
constexpr double kMostFlops = 5e12;
/// Each costs a run of the model.
constexpr size_t kMostNamesakes = 16;

/// Near enough to the default to stay valid, and far enough to show if it was taken for a constant.
TensorPtr nudged(const Tensor& tensor) {
  std::vector<double> numbers = *tensor.toDoubles();
  for (double& number : numbers) number = number != 0 ? number * 1.125 : 0.125;
  return Tensor::fromDoubles(tensor.dtype(), tensor.dims(), numbers);
}

/// The inputs of a KV cache differ only in their layer's number, and in "key" or "value".
std::string familyOf(std::string_view inputName) {
  return {inputName.begin(),
          std::ranges::find_if(inputName, [](unsigned char c) { return std::isdigit(c) != 0; })};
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
  findNamesakes();
  SampleSizes byName(inputs_, SampleSizes::Sharing::ByName);
  SampleSizes byPosition(inputs_, SampleSizes::Sharing::ByNameAndPosition);
  if (byPosition.dimensionCount() > byName.dimensionCount()) {
    sizings_.push_back(std::move(byPosition));
  }
  sizings_.push_back(std::move(byName));
  if (sizings_.back().dimensionCount() == 0) return;

  probe_.emplace(model);
  for (SampleSizes& sizing : sizings_) sizing.solve(*probe_);
  // A large model may exceed the budget on any input, and still gets a few short rows.
  const SizeEffects least = probe_->effectsOf(sizings_.front().smallestShapes());
  mostValueBytes_ = std::max(kMostValueBytes, 4 * least.largestBytes);
  mostFlops_ = std::max(kMostFlops, 64 * least.flops);
}

void SampleGenerator::addInput(const Value& value, InputPart part) {
  const Dims shape = part.shape.value_or(Dims(2));
  SampleInput& input = inputs_.emplace_back(SampleInput{std::move(part), roleOf(value), {}});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (const auto size = shape[axis].constant(); size && *size >= 0) {
      input.axes.emplace_back(*size);
    } else if (const std::string_view name = shape[axis].name(); !name.empty()) {
      input.axes.emplace_back(std::string(name));
    } else {
      input.axes.emplace_back(fmt::format("{}[{}]", value.name, axis));
    }
  }
}

// The axes of one name are grouped by position, then by family of inputs, and last stand alone.
void SampleGenerator::findNamesakes() {
  std::map<std::string, std::vector<AxisRef>> axesByName;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    for (size_t axis = 0; axis < inputs_[i].axes.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&inputs_[i].axes[axis]);
      if (name != nullptr) axesByName[*name].emplace_back(i, axis);
    }
  }
  std::set<std::vector<AxisRef>> seen;
  const auto addGroups = [&](const auto& keyOf) {
    for (const auto& [name, axes] : axesByName) {
      std::map<decltype(keyOf(axes.front())), std::vector<AxisRef>> groups;
      for (const AxisRef& axis : axes) groups[keyOf(axis)].push_back(axis);
      for (const auto& [key, group] : groups) {
        if (namesakes_.size() == kMostNamesakes) return;
        std::vector<AxisRef> rest;
        std::ranges::set_difference(axes, group, std::back_inserter(rest));
        if (rest.empty() || seen.contains(rest) || !seen.insert(group).second) continue;
        namesakes_.push_back({group, std::move(rest)});
      }
    }
  };
  addGroups([](const AxisRef& axis) { return axis.second; });
  addGroups([&](const AxisRef& axis) { return familyOf(inputs_[axis.first].part.name); });
  addGroups([&](const AxisRef& axis) {
    const SampleInput& input = inputs_[axis.first];
    return isCache(input) ? AxisRef(inputs_.size(), axis.second) : axis;
  });
}

std::optional<SampleGenerator::Recipe> SampleGenerator::withOwnSize(Recipe recipe,
                                                                    size_t group) const {
  const auto sizeAt = [&](const AxisRef& axis) -> int64_t& {
    return recipe.sizes.shapes.at(inputs_[axis.first].part.name)[axis.second];
  };
  std::set<int64_t> taken;
  for (const AxisRef& axis : namesakes_[group].rest) taken.insert(sizeAt(axis));
  const int64_t shared = sizeAt(namesakes_[group].group.front());
  if (shared == 0 || !taken.contains(shared)) return std::nullopt;
  // A multiple divides by whatever the model needs its sizes to divide by.
  int64_t size = shared;
  while (taken.contains(size)) size += shared;
  for (const AxisRef& axis : namesakes_[group].group) {
    if (sizeAt(axis) == shared) sizeAt(axis) = size;
  }
  return inputsFit(recipe.sizes.shapes) ? std::optional(std::move(recipe)) : std::nullopt;
}

bool SampleGenerator::inputsFit(const InputShapes& shapes) const {
  uint64_t bytes = 0;
  for (const SampleInput& input : inputs_) {
    const Ints& dims = shapes.at(input.part.name);
    const int64_t count = elementCountOf(dims).value_or(INT64_MAX);
    if (count > kMostSampleElements) return false;
    bytes += byteSizeOf(input.part.dtype, dims).value_or(count * sizeof(std::string));
  }
  return bytes <= kMostBytes;
}

bool SampleGenerator::isAffordable(const Recipe& recipe) const {
  if (!probe_) return true;
  const SizeEffects effects = probe_->effectsOf(recipe.sizes.shapes);
  return effects.largestBytes <= mostValueBytes_ && effects.flops <= mostFlops_;
}

std::vector<SampleGenerator::Recipe> SampleGenerator::recipes(size_t index) const {
  const bool hasLengths = std::ranges::any_of(inputs_, [](const SampleInput& input) {
    return input.role.kind == InputRole::Kind::Lengths;
  });
  std::vector<Recipe> strong;
  std::vector<Recipe> weak;
  std::set<std::pair<InputShapes, int64_t>> seen;
  const auto add = [&](const SizeChoice& sizes) {
    if (!seen.emplace(sizes.shapes, hasLengths ? sizes.shortestAxis : 0).second) return;
    if (!inputsFit(sizes.shapes)) return;
    for (const Daring daring : {Daring::Free, Daring::Modest, Daring::Positive}) {
      (sizes.shortfalls.empty() ? strong : weak).push_back({sizes, daring});
    }
  };
  // The sizes of another sample are the last resort.
  for (size_t shift = 0; shift < kSamples; ++shift) {
    std::vector<std::vector<SizeChoice>> lists;
    lists.reserve(sizings_.size());
    for (const SampleSizes& sizing : sizings_) {
      lists.push_back(sizing.choices((index + shift) % kSamples));
    }
    for (size_t i = 0; i < lists.front().size(); ++i) {
      for (const std::vector<SizeChoice>& list : lists) add(list[i]);
    }
  }
  strong.insert(strong.end(), weak.begin(), weak.end());
  return strong;
}

Sample SampleGenerator::generate(size_t index, const Recipe& recipe) const {
  Sample sample{{}, {}, {}, recipe.sizes.shortfalls};
  SampleFiller filler((seed_ * kSamples) + index, index == 0, recipe.daring,
                      recipe.sizes.shortestAxis);
  std::vector<std::string> parts;
  for (const auto& [part, role, axes] : inputs_) {
    const Ints& dims = recipe.sizes.shapes.at(part.name);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (const auto* name = std::get_if<std::string>(&axes[i]))
        sample.sizes.emplace(*name, dims[i]);
    }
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

}  // namespace onnxopt::measure
