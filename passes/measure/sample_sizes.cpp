#include "passes/measure/sample_sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

namespace onnxopt::measure {
namespace {

/// Larger than any window or stride.
constexpr int64_t kAmple = 1 << 15;
/// Attention is quadratic, and a sliding window may be thousands of tokens long.
constexpr int64_t kMostTokens = 256;
/// Solving for one dimension takes several sweeps of inference.
constexpr size_t kMostSolvedAlone = 8;

using SizePerSample = std::array<int64_t, 2>;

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

/// The first size from 2 on for which `holds`, if it holds for all larger ones. At most kAmple.
int64_t smallestWhere(const auto& holds) {
  int64_t enough = 2;
  while (enough < kAmple && !holds(enough)) enough *= 2;
  for (int64_t tooSmall = enough / 2; tooSmall + 1 < enough;) {
    const int64_t middle = std::midpoint(tooSmall, enough);
    (holds(middle) ? enough : tooSmall) = middle;
  }
  return enough;
}

bool isDecoderMask(const SampleInput& input) {
  return input.role.kind == InputRole::Kind::Mask && !input.axes.empty() &&
         !mentions(input.part.name, "encoder");
}

int64_t sizeOf(const SampleInput::Axis& axis, const DimensionSizes& sizes) {
  const auto* name = std::get_if<std::string>(&axis);
  return name != nullptr ? sizes.at(*name) : std::get<int64_t>(axis);
}

}  // namespace

bool isCache(const SampleInput& input) {
  return input.axes.size() >= 3 && input.role.kind == InputRole::Kind::Plain &&
         isCacheName(input.part.name);
}

SampleSizes::SampleSizes(std::vector<SampleInput> inputs, Sharing sharing)
    : inputs_(std::move(inputs)) {
  const bool hasCache = std::ranges::any_of(inputs_, isCache);
  for (SampleInput& input : inputs_) {
    const int64_t rank = std::ssize(input.axes);
    for (int64_t axis = 0; axis < rank; ++axis) {
      auto* key = std::get_if<std::string>(&input.axes[axis]);
      if (key == nullptr) continue;
      const std::string name = *key;
      if (sharing == Sharing::ByNameAndPosition) {
        const bool coversCache = hasCache && isDecoderMask(input) && axis == rank - 1;
        *key = fmt::format("{}:{}", coversCache ? -1 : axis, name);
      }
      // The first axis is the batch, unless its name says otherwise.
      const bool isBatch = (axis == 0 && !mentions(name, "seq")) || mentions(name, "batch");
      Dimension& dimension =
          dimensions_.emplace(*key, Dimension{name, isBatch, dimensions_.size()}).first->second;
      dimension.countsTokens |= input.role.rows.has_value() || isCacheName(input.part.name);
      for (const auto& [requiredAxis, size] : input.role.requiredSizes) {
        if (requiredAxis == axis || requiredAxis == axis - rank) dimension.required = size;
      }
    }
  }
}

InputShapes SampleSizes::smallestShapes() const { return uniformShapes(1); }

void SampleSizes::solve(const SizeProbe& probe) {
  findUpperLimits(probe);
  findLowerLimits(probe);
}

// A text recognizer pools the height of its picture to 1 and squeezes it away, so it runs only on
// low pictures.
void SampleSizes::findUpperLimits(const SizeProbe& probe) {
  using Loads = decltype(SizeEffects::load);
  const auto overloadedNodes = [&] {
    Loads loads = probe.effectsOf(uniformShapes(kAmple)).load;
    // A slight excess is a size that does not divide evenly, which a smaller one need not cure.
    absl::erase_if(loads, [](const auto& entry) { return entry.second < 2; });
    return loads;
  };
  Loads overloaded = overloadedNodes();
  for (auto& [key, dimension] : dimensions_) {
    if (overloaded.empty()) return;
    if (dimension.required || dimension.position >= kMostSolvedAlone) continue;
    const auto loadsAt = [&](int64_t size) {
      return probe.effectsOf(uniformShapes(kAmple, {{key, size}})).load;
    };
    Loads curable = overloaded;
    for (const auto& [node, load] : loadsAt(1)) {
      if (load > 1) curable.erase(node);
    }
    if (curable.empty()) continue;
    const auto anyCurableAt = [&](int64_t size, const auto& test) {
      return std::ranges::any_of(loadsAt(size), [&](const auto& entry) {
        return curable.contains(entry.first) && test(entry.second);
      });
    };
    const int64_t tooLarge = smallestWhere(
        [&](int64_t size) { return anyCurableAt(size, [](double load) { return load > 1; }); });
    if (!anyCurableAt(tooLarge - 1, [](double load) { return load == 1; })) continue;
    dimension.most = tooLarge - 1;
    overloaded = overloadedNodes();
  }
}

void SampleSizes::findLowerLimits(const SizeProbe& probe) {
  // What even ample sizes do not give is not asked for.
  const SizeEffects ample = probe.effectsOf(uniformShapes(kAmple));
  const auto suffices = [&](int64_t size, const DimensionSizes& others) {
    return probe.effectsOf(uniformShapes(size, others)).meetsAllNeedsOf(ample);
  };
  const int64_t least = smallestWhere([&](int64_t size) { return suffices(size, {}); });

  // That size does for all dimensions together. The batch and most others can do with less.
  DimensionSizes small;
  const auto tryKeepingSmall = [&](DimensionSizes more) {
    more.insert(small.begin(), small.end());
    if (least == 2 || suffices(least, more)) small = std::move(more);
  };
  DimensionSizes batches;
  for (const auto& [key, dimension] : dimensions_) {
    if (dimension.isBatch) batches[key] = 2;
  }
  tryKeepingSmall(batches);
  for (auto& [key, dimension] : dimensions_) {
    if (!small.contains(key) && dimension.position < kMostSolvedAlone) tryKeepingSmall({{key, 2}});
    if (dimension.required || (dimension.isBatch && small.contains(key))) continue;
    dimension.least = std::min(small.contains(key) ? 2 : least, dimension.most);
    if (dimension.countsTokens) dimension.least = std::min(dimension.least, kMostTokens);
  }
}

InputShapes SampleSizes::uniformShapes(int64_t size, const DimensionSizes& others) const {
  DimensionSizes sizes;
  for (const auto& [key, dimension] : dimensions_) {
    const int64_t wanted = others.contains(key) ? others.at(key) : size;
    const int64_t most = std::min(dimension.most, dimension.countsTokens ? kMostTokens : kAmple);
    sizes[key] = dimension.required.value_or(std::min(wanted, most));
  }
  extendMasksOverCache(sizes);
  return shapesOf(sizes);
}

std::vector<SizeChoice> SampleSizes::choices(size_t sample) const {
  std::vector<SizeChoice> all;
  for (size_t row = 0; row < kSizes.size(); ++row) {
    for (const SizePerSample& batches : kBatches) {
      if (row < 2) all.push_back(choose(row, sample, batches[sample], /*withinLimits=*/true));
      all.push_back(choose(row, sample, batches[sample], /*withinLimits=*/false));
    }
  }
  return all;
}

SizeChoice SampleSizes::choose(size_t row, size_t column, int64_t batch, bool withinLimits) const {
  constexpr int64_t kDistinctSizes = 8;
  std::vector<const std::pair<const std::string, Dimension>*> inOrder(dimensions_.size());
  for (const auto& entry : dimensions_) inOrder[entry.second.position] = &entry;
  DimensionSizes sizes;
  std::optional<int64_t> shortest;
  int64_t others = 0;
  for (const auto* entry : inOrder) {
    const auto& [key, dimension] = *entry;
    const bool isBatch = dimension.isBatch && batch != 0;
    const int64_t most = withinLimits ? dimension.most : INT64_MAX;
    int64_t size = isBatch ? batch : kSizes[row][column];
    if (withinLimits && dimension.least > (isBatch ? 0 : kSizes[row][0])) {
      size = std::max(size, raisedSize(dimension.least, row, column));
    }
    if (!isBatch) {
      shortest = std::min({shortest.value_or(size), size, most});
      if (row == 0) size += others++ % kDistinctSizes;
      if (row != 0 && mentions(dimension.declaredName, "channel")) size = 3;
    }
    // The first sample leaves the limit itself to the second, so that the two differ.
    if (size >= most) size = column == 0 ? std::max<int64_t>(dimension.least, 1) : most;
    sizes[key] = dimension.required.value_or(size);
  }
  extendMasksOverCache(sizes);
  SizeChoice choice{shapesOf(sizes), shortest.value_or(kSizes[row][column]), {}};
  for (const auto& [key, dimension] : dimensions_) {
    if (sizes[key] < dimension.least) choice.shortfalls[dimension.declaredName] = dimension.least;
  }
  return choice;
}

// A decoder's mask covers its cache and its new tokens, which no declaration can express.
void SampleSizes::extendMasksOverCache(DimensionSizes& sizes) const {
  constexpr int64_t kLongest = INT64_MAX / 2;
  const auto cache = std::ranges::find_if(inputs_, isCache);
  const auto tokens = std::ranges::find_if(inputs_, [](const SampleInput& input) {
    return input.axes.size() >= 2 && input.role.kind == InputRole::Kind::Plain &&
           (isInteger(input.part.dtype) || mentions(input.part.name, "embed"));
  });
  if (cache == inputs_.end() || tokens == inputs_.end()) return;
  const SampleInput::Axis& past = cache->axes[cache->axes.size() - 2];
  for (const SampleInput& input : inputs_) {
    if (!isDecoderMask(input)) continue;
    const SampleInput::Axis& total = input.axes.back();
    if (total == past || total == tokens->axes[1] || total.index() == 0) continue;
    sizes[std::get<std::string>(total)] = std::min(sizeOf(past, sizes), kLongest) +
                                          std::min(sizeOf(tokens->axes[1], sizes), kLongest);
  }
}

InputShapes SampleSizes::shapesOf(const DimensionSizes& sizes) const {
  InputShapes shapes;
  for (const SampleInput& input : inputs_) {
    Ints& dims = shapes[input.part.name];
    dims.clear();
    for (const SampleInput::Axis& axis : input.axes) dims.push_back(sizeOf(axis, sizes));
  }
  return shapes;
}

}  // namespace onnxopt::measure
