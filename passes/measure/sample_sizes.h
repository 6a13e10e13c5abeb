#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "passes/measure/input_parts.h"
#include "passes/measure/input_roles.h"
#include "passes/measure/size_needs.h"

namespace onnxopt::measure {

/// The size that each dynamic dimension has.
using DimensionSizes = std::map<std::string, int64_t>;

/// One tensor of a sample.
struct SampleInput {
  /// A fixed size, or the name of a dynamic dimension.
  using Axis = std::variant<int64_t, std::string>;

  InputPart part;
  InputRole role;
  std::vector<Axis> axes;
};

/// Whether `input` looks like a part of a KV cache.
bool isCache(const SampleInput& input);

struct SizeChoice {
  InputShapes shapes;
  /// The shortest dynamic axis other than the batch.
  int64_t shortestAxis;
  /// The dimensions that are too small to exercise the model, each with the size that would do.
  DimensionSizes shortfalls;
};

/// Proposes shapes for a model's inputs, under one guess of which axes must be equal.
class SampleSizes {
 public:
  /// Some exporters use one name for batch, height and width, or for new tokens and the KV cache.
  enum class Sharing : uint8_t { ByName, ByNameAndPosition };

  SampleSizes(std::vector<SampleInput> inputs, Sharing sharing);

  size_t dimensionCount() const { return dimensions_.size(); }
  /// The shapes with every free dimension at 1.
  InputShapes smallestShapes() const;
  /// Finds the range of each dimension in which the graph can run and no axis in it collapses.
  void solve(const SizeProbe& probe);
  /// For the first sample or the second, the most revealing first. The length is always the same.
  std::vector<SizeChoice> choices(size_t sample) const;

 private:
  struct Dimension {
    std::string declaredName;
    bool isBatch;
    /// Its place among the dimensions, in the order of the inputs.
    size_t position;
    bool countsTokens = false;
    std::optional<int64_t> required = {};
    /// Below this, an axis inside the graph collapses.
    int64_t least = 0;
    /// Above this, an axis that must shrink to 1 does not.
    int64_t most = INT64_MAX;
  };

  void findUpperLimits(const SizeProbe& probe);
  void findLowerLimits(const SizeProbe& probe);
  /// Every free dimension at `size` or at its upper limit, except those in `others`.
  InputShapes uniformShapes(int64_t size, const DimensionSizes& others = {}) const;
  SizeChoice choose(size_t row, size_t column, int64_t batch, bool withinLimits) const;
  void extendMasksOverCache(DimensionSizes& sizes) const;
  InputShapes shapesOf(const DimensionSizes& sizes) const;

  /// Their axes name keys of `dimensions_`.
  std::vector<SampleInput> inputs_;
  std::map<std::string, Dimension> dimensions_;
};

}  // namespace onnxopt::measure
