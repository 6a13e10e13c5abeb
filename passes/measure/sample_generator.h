#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/io/samples/samples.h"
#include "passes/measure/sample_filler.h"
#include "passes/measure/sample_sizes.h"

namespace onnxopt::measure {

struct Sample {
  NamedTensors feed;
  /// Safe to print.
  std::string description;
  /// Where axes of one name differ, this has the size of the first.
  DimensionSizes sizes = {};
  /// The dimensions that are too small to exercise the model, each with the size that would do.
  DimensionSizes shortfalls = {};
};

/// Makes inputs for a model from what it declares. That rarely says which sizes and values it
/// accepts, so each sample has several recipes.
class SampleGenerator {
 public:
  /// Every dynamic dimension has another size in each, and every flag is tried both ways.
  static constexpr size_t kSamples = 2;
  static constexpr uint64_t kMostBytes = uint64_t{1} << 30U;

  struct Recipe {
    SizeChoice sizes;
    Daring daring;
  };

  /// `model` must be sorted.
  SampleGenerator(const Model& model, uint64_t seed);

  /// For sample `index`, the most revealing first. Those with too large inputs are left out.
  std::vector<Recipe> recipes(size_t index) const;
  /// Whether the inferred memory and arithmetic of a run are within the budget. Linear in the
  /// graph.
  bool isAffordable(const Recipe& recipe) const;
  /// Throws Error for an input whose type it cannot make.
  Sample generate(size_t index, const Recipe& recipe) const;

  /// How many groups of axes share their name with other axes, and yet might differ from them.
  size_t namesakeCount() const { return namesakes_.size(); }
  /// `recipe` with a size of its own for one such group. Nothing if it has one already.
  std::optional<Recipe> withOwnSize(Recipe recipe, size_t group) const;

 private:
  /// An index into `inputs_`, and an axis of that input.
  using AxisRef = std::pair<size_t, size_t>;
  struct Namesakes {
    std::vector<AxisRef> group;
    /// The other axes of the same name.
    std::vector<AxisRef> rest;
  };

  void addInput(const Value& value, InputPart part);
  void findNamesakes();
  bool inputsFit(const InputShapes& shapes) const;

  uint64_t seed_;
  std::vector<SampleInput> inputs_;
  std::vector<const Value*> defaults_;
  std::vector<SampleSizes> sizings_;
  std::vector<Namesakes> namesakes_;
  /// Absent if no dimension is dynamic.
  std::optional<SizeProbe> probe_;
  double mostValueBytes_ = 0;
  double mostFlops_ = 0;
};

}  // namespace onnxopt::measure
